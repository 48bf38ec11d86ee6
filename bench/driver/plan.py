"""What is measured, and against which targets.

To add a row, add a Workload that names the systems which run it, and make their programs print a line
"metric KEY VALUE" for each of its Metrics. To hold it to a figure, add a Target.
"""

import os
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
CORES = len(os.sched_getaffinity(0))
PEERS = Path(__file__).parent.parent / "peers"
TORCH_PYTHON = f"{os.environ.get('ROLLCALL_TORCH_PREFIX', '$ROLLCALL_TORCH_PREFIX')}/bin/python"
RAY_PYTHON = f"{os.environ.get('ROLLCALL_RAY_PREFIX', '$ROLLCALL_RAY_PREFIX')}/bin/python"
WHEEL_PYTHON = str(PEERS.parent.parent / "build-python/with-torch/bin/python")


@dataclass(frozen=True)
class Metric:
    key: str
    unit: str
    higher_is_better: bool = False
    combine: Callable[[Iterable[float]], float] = max  # Over the processes that report it.


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    arguments: str  # For the program: the kind of workload, then its settings.
    metrics: tuple[Metric, ...]
    systems: tuple[str, ...]
    workers: int = 2
    most_rounds: int | None = None  # For those that are slow and steady.


@dataclass(frozen=True)
class System:
    name: str
    program: str
    variant: str = ""
    launcher: Callable[[Workload], list[str]] = lambda workload: []

    def command(self, folder: Path, workload: Workload, seconds: float) -> list[str]:
        settings = [f"variant={self.variant}", f"workers={workload.workers}", f"seconds={seconds}"]
        return [*self.launcher(workload), str(folder / self.program), *workload.arguments.split(), *settings]


@dataclass(frozen=True)
class Target:
    """With peers, `system` is at least `bound` times as good as the best of them.

    Without, its figure is `bound` or better.
    With a base, which is a workload and a system, it is at most `bound` times that cell's figure.
    Of the targets in one group, only the worst is shown.
    """

    workload: str
    metric: str
    system: str
    bound: float
    peers: tuple[str, ...] = ()
    base: tuple[str, str] | None = None
    group: str = ""


def mpirun(transport: str) -> Callable[[Workload], list[str]]:
    def command(workload: Workload) -> list[str]:
        words = ["mpirun.openmpi", "-n", str(workload.workers), "--use-hwthread-cpus"]
        words += ["--allow-run-as-root"] if os.geteuid() == 0 else []
        words += ["--oversubscribe"] if workload.workers > CORES else []
        words += ["--mca", "pml", "ob1", "--mca", "btl", f"self,{transport}"]
        return [*words, "--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"]

    return command


def in_python(name: str, variant: str, *python: str) -> System:
    """The script has no use for the program, which is only one of its arguments."""
    return System(name, "bench_rollcall", variant, lambda _: [*python, str(PEERS / "python_rpc.py")])


ONLY_LOOPBACK = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
WITH_TLS = ("env", "ROLLCALL_TLS=1", "ROLLCALL_TOKEN=only-for-the-benchmark")
WITH_TRACE = ("sh", "-c", 'd=$(mktemp -d); ROLLCALL_TRACE=$d "$@"; s=$?; rm -r "$d"; exit $s', "sh")

SYSTEMS = [
    System("rollcall-shm", "bench_rollcall", "shm"),
    System("rollcall-tcp", "bench_rollcall", "tcp"),
    System("rollcall-capnp", "bench_rollcall", "capnp"),
    System("rollcall-tls", "bench_rollcall", "tcp", lambda _: list(WITH_TLS)),
    System("rollcall-traced", "bench_rollcall", "shm", lambda _: list(WITH_TRACE)),
    System("socket-blocking", "bench_socket", "blocking"),
    System("socket-polled", "bench_socket", "polled"),
    System("grpc-sync", "bench_grpc", "sync"),
    System("grpc-callback", "bench_grpc", "callback"),
    System("grpc-queue", "bench_grpc", "queue"),
    System("grpc-sync-tls", "bench_grpc", "sync-tls"),
    System("grpc-callback-tls", "bench_grpc", "callback-tls"),
    System("grpc-queue-tls", "bench_grpc", "queue-tls"),
    System("capnp", "bench_capnp"),
    System("mpi-shm", "bench_mpi", launcher=mpirun("vader")),
    System("mpi-tcp", "bench_mpi", launcher=mpirun("tcp")),
    System("store-rollcall", "bench_c10d", "rollcall"),
    System(
        "store-pytorch", "bench_c10d", "external", lambda _: [TORCH_PYTHON, str(PEERS / "torch_store.py")]
    ),
    in_python("python-shm", "rollcall-shm", WHEEL_PYTHON),
    in_python("python-tcp", "rollcall-tcp", WHEEL_PYTHON),
    in_python("python-compat", "compat-shm", WHEEL_PYTHON),
    in_python("pytorch-shm", "torch-shm", TORCH_PYTHON),
    in_python("pytorch-tcp", "torch-tcp", TORCH_PYTHON),
    *([in_python("ray", "ray", *ONLY_LOOPBACK, RAY_PYTHON)] if os.path.exists(RAY_PYTHON) else []),
    System("rollcall-run", "bench_startup", "run"),
    System("rollcall-forked", "bench_startup", "forked"),
    # The script has no use for the program, which is only one of its arguments.
    System("pytorch-forked", "bench_startup", "", lambda _: [TORCH_PYTHON, str(PEERS / "torch_startup.py")]),
    System("rollcall-elastic", "bench_recovery"),
    System("rollcall-flat", "bench_simulated", "flat"),
    System("rollcall-tiered", "bench_simulated", "tiered"),
]

SHM, TCP = LANES = ("rollcall-shm", "rollcall-tcp")
GRPC = ("grpc-sync", "grpc-callback", "grpc-queue")
TLS, TRACED = "rollcall-tls", "rollcall-traced"
GRPC_TLS = tuple(f"{name}-tls" for name in GRPC)
SOCKET = ("socket-blocking",)
MPI = ("mpi-shm",)
OUR_STORE, TORCH_STORE = STORES = ("store-rollcall", "store-pytorch")
STARTS = ("rollcall-run", "rollcall-forked")
FLAT, TIERED = TIERS = ("rollcall-flat", "rollcall-tiered")
ELASTIC = "rollcall-elastic"
PYTORCH = ("pytorch-shm", "pytorch-tcp")
PYTHON = ("python-shm", "python-tcp", "python-compat", *PYTORCH, "ray")
RPC = (*LANES, TLS, "rollcall-capnp", *GRPC, *GRPC_TLS, "capnp")
EVERY = (*RPC, *SOCKET, "socket-polled", *MPI)

P50, P99 = Metric("p50", "µs"), Metric("p99", "µs")
RATE = Metric("rate", "thousand calls/s", higher_is_better=True, combine=sum)
BANDWIDTH = Metric("bandwidth", "GB/s", higher_is_better=True)
SHARE = Metric("share", "of one 64 MiB call")
TIME, CPU = Metric("time", "s"), Metric("cpu", "s")
AT_THE_MASTER = (
    TIME,
    Metric("connections", "connections"),
    Metric("traffic", "MB"),
    CPU,
    Metric("resident", "MiB"),
)

BULK = [
    Workload(f"{kind}_{size}m", f"{size} MiB {kind}", f"{kind} bytes={size * MIB}", (BANDWIDTH,), EVERY)
    for size in (1, 64)
    for kind in ("argument", "result")
]
SWEEP_SIZES = (64, KIB, 4 * KIB, 16 * KIB, 32 * KIB, 60_000, 64 * KIB, 256 * KIB, MIB, 8 * MIB, 64 * MIB)
SWEEP = {
    (kind, size): Workload(
        f"sweep_{kind}_{size}",
        f"{kind.capitalize()} of {size:,} bytes",
        f"{kind} bytes={size}",
        (P50,),
        (*LANES, "socket-polled", *MPI),
    )
    for kind in ("argument", "result")
    for size in SWEEP_SIZES
}
SMALL_COLLECTIVES = [
    Workload(
        f"{kind}_{workers}",
        f"{title} on {workers} workers",
        f"{kind} bytes={size}",
        (Metric("time", "µs"),),
        (*LANES, *MPI, "mpi-tcp"),
        workers=workers,
    )
    for workers in (2, 4)
    for kind, title, size in (
        ("small_all_reduce", "all_reduce of 16 floats", 64),
        ("barrier", "A barrier", 0),
    )
]


def with_yardstick(name: str, title: str, figure: Metric, ratio: Metric, *systems: str) -> Workload:
    """A workload that times its own yardstick, and reports the ratio."""
    return Workload(name, title, name, (figure, ratio), systems)


def gain(unit: str) -> Metric:
    return Metric("ratio", unit, higher_is_better=True)


ITEMS = Metric("rate", "thousand items/s", higher_is_better=True)
SHAPES = [
    with_yardstick("named_arrays", "2,000 arrays of 32 KiB", BANDWIDTH, gain("of one array's rate"), *LANES),
    with_yardstick("shared_tensor", "A shared tensor of 64 MiB", P50, gain("times a copy's speed"), SHM),
    with_yardstick("stream", "Small items in a stream", ITEMS, gain("times pipelined calls"), *LANES),
    with_yardstick("crowded", "Beside four busy processes", RATE, Metric("ratio", "times as slow"), *LANES),
]
BESIDE = [
    Workload(name, f"Small calls beside {what}", f"{name} bytes={64 * MIB}", (P99, SHARE), LANES)
    for name, what in (("beside_bulk", "64 MiB calls"), ("beside_sleep", "a sleeping handler"))
]
ALL_REDUCE = [
    Workload(
        f"all_reduce_{workers}",
        f"all_reduce of 16 MiB of floats on {workers} workers",
        f"all_reduce bytes={16 * MIB}",
        (Metric("time", "ms"),),
        (*LANES, *MPI, "mpi-tcp"),
        workers=workers,
    )
    for workers in (2, 4)
]
# Each cell runs several jobs, and each job reports.
ANSWERED, GAP = (Metric(key, "ms", combine=statistics.median) for key in ("time", "gap"))
RECOVERY = [
    Workload(f"recovery_{kind}", title, kind, metrics, (ELASTIC,))
    for kind, title, metrics in (
        ("start", "From starting a job of two to its first answer", (ANSWERED,)),
        ("worker", "From killing a worker to its replacement's first answer", (ANSWERED, GAP)),
        ("leader", "From killing rank 0 to its replacement's first answer", (ANSWERED, GAP)),
        ("quiet", "The same job without a kill", (GAP,)),
    )
]
REGROUP = [
    Workload(
        f"regroup_{workers}",
        f"An unchanged regroup of {workers} workers",
        "regroup",
        (Metric("regroup", "µs"), Metric("ratio", "small all_reduces")),
        LANES,
        workers=workers,
    )
    for workers in (2, 8)
]
WORKLOADS = [
    Workload("round_trip", "Round trip", "round_trip", (P50, P99), (*EVERY, TRACED)),
    Workload("pipelined", "128 calls pipelined", "pipelined", (RATE,), (*RPC, TRACED)),
    *BULK,
    Workload("four_pairs", "Four pairs in round trips", "round_trip", (RATE,), (*LANES, *SOCKET), workers=8),
    *SWEEP.values(),
    *SHAPES,
    Workload("paced", "One call a millisecond", "paced", (Metric("cpu", "µs a call"),), (*LANES, *SOCKET)),
    Workload(
        "busy_handlers",
        "Pipelined handlers of 20 µs",
        "busy_handlers",
        (Metric("cores", "cores", True),),
        LANES,
    ),
    *SMALL_COLLECTIVES,
    *BESIDE,
    *ALL_REDUCE,
    *REGROUP,
    Workload(
        "idle",
        "The costliest idle worker of 8",
        "idle",
        (Metric("cpu", "% of a core"), Metric("resident", "MiB"), Metric("threads", "threads")),
        LANES,
        workers=8,
        most_rounds=1,
    ),
    Workload(
        "peak_memory",
        "Peak memory for a 1 GiB argument",
        f"peak_memory bytes={1024 * MIB}",
        (Metric("sender", "of the payload"), Metric("receiver", "of the payload")),
        LANES,
        most_rounds=1,
    ),
    Workload("python_round_trip", "From Python: round trip", "round_trip", (P50,), PYTHON),
    Workload("python_pipelined", "From Python: 128 calls pipelined", "pipelined", (RATE,), PYTHON),
    Workload(
        "python_tensor", "From Python: a tensor of 64 MiB", f"argument bytes={64 * MIB}", (BANDWIDTH,), PYTHON
    ),
    Workload("c10d_round_trip", "PyTorch's store protocol: add", "round_trip", (P50,), STORES),
    Workload("c10d_pipelined", "PyTorch's store protocol: 128 adds pipelined", "pipelined", (RATE,), STORES),
    Workload("c10d_joining", "PyTorch's store protocol: 10,240 join", "joining", (TIME,), STORES),
    Workload("startup_64", "A job of 64 processes", "job", (TIME, CPU), (*STARTS, "pytorch-forked"), 64, 3),
    Workload("startup_512", "A job of 512 processes", "job", (TIME, CPU), STARTS, 512, 3),
    *RECOVERY,
    *(
        Workload(f"simulated_{n // 1024}k", f"The master of {n:,} workers", "job", AT_THE_MASTER, TIERS, n, 1)
        for n in (1024, 4096, 10240)
    ),
]

TARGETS = [
    Target("round_trip", "p50", TCP, 1 / 1.25, SOCKET),
    Target("round_trip", "p50", TCP, 7, GRPC),
    Target("round_trip", "p50", SHM, 50, GRPC),
    Target("round_trip", "p99", TCP, 4, GRPC),
    Target("round_trip", "p99", SHM, 20, GRPC),
    Target("round_trip", "p50", TLS, 1.5, base=("round_trip", TCP)),
    Target("round_trip", "p50", TLS, 3, GRPC_TLS),
    Target("argument_64m", "bandwidth", TLS, 3, GRPC_TLS),
    Target("result_64m", "bandwidth", TLS, 3, GRPC_TLS),
    Target("pipelined", "rate", TCP, 50, GRPC),
    Target("pipelined", "rate", SHM, 80, GRPC),
    *(Target(bulk.name, "bandwidth", TCP, 0.9, SOCKET) for bulk in BULK),
    *(Target(bulk.name, "bandwidth", SHM, 0.9, MPI) for bulk in BULK),
    Target("result_1m", "bandwidth", SHM, 1, MPI),
    *(
        Target(row.name, "p50", lane, 1.25, base=(SWEEP[kind, larger].name, lane), group="cliffs")
        for (kind, size), row in SWEEP.items()
        for larger in SWEEP_SIZES
        for lane in LANES
        if larger > size
    ),
    *(Target(row.name, "p50", TCP, 1 / 1.3, ("socket-polled",), group="sweep") for row in SWEEP.values()),
    *(
        Target(row.name, "p50", SHM, 1 / 1.5, MPI, group="sweep")
        for (_, size), row in SWEEP.items()
        if size >= 4 * KIB
    ),
    *(Target("named_arrays", "ratio", lane, 0.6) for lane in LANES),
    Target("shared_tensor", "ratio", SHM, 100),
    *(Target("stream", "ratio", lane, 1) for lane in LANES),
    *(Target("crowded", "ratio", lane, 6) for lane in LANES),
    *(Target("paced", "cpu", lane, 1 / 1.5, SOCKET) for lane in LANES),
    *(Target("busy_handlers", "cores", lane, 1.5) for lane in LANES),
    *(Target(row.name, "time", SHM, 1 / 10, MPI) for row in SMALL_COLLECTIVES if row.workers == 2),
    *(Target(row.name, "time", TCP, 1 / 1.5, ("mpi-tcp",)) for row in SMALL_COLLECTIVES if row.workers == 2),
    Target("four_pairs", "rate", TCP, 0.6, SOCKET),
    Target("four_pairs", "rate", SHM, 1.5, SOCKET),
    *(Target(beside.name, "share", lane, 0.2) for beside in BESIDE for lane in LANES),
    *(Target(row.name, "time", SHM, 1, MPI) for row in ALL_REDUCE),
    *(Target(row.name, "time", TCP, 1, ("mpi-tcp",)) for row in ALL_REDUCE),
    *(Target(row.name, "ratio", lane, 2) for row in REGROUP for lane in LANES),
    *(Target("idle", "cpu", lane, 0.5) for lane in LANES),
    *(Target("idle", "resident", lane, 16) for lane in LANES),
    *(Target("idle", "threads", lane, 8) for lane in LANES),
    *(Target("peak_memory", side, lane, 1.1) for side in ("sender", "receiver") for lane in LANES),
    Target("python_round_trip", "p50", "python-shm", 50, PYTORCH),
    Target("python_round_trip", "p50", "python-compat", 30, PYTORCH),
    Target("python_round_trip", "p50", "python-tcp", 12, ("pytorch-tcp",)),
    Target("python_pipelined", "rate", "python-shm", 100, PYTORCH),
    Target("python_tensor", "bandwidth", "python-shm", 4, PYTORCH),
    Target("c10d_round_trip", "p50", OUR_STORE, 1, (TORCH_STORE,)),
    Target("c10d_pipelined", "rate", OUR_STORE, 5, (TORCH_STORE,)),
    Target("c10d_joining", "time", OUR_STORE, 1, (TORCH_STORE,)),
    *(Target("startup_64", "time", start, 10, ("pytorch-forked",)) for start in STARTS),
    *(Target("startup_512", "time", start, 12, base=("startup_64", start)) for start in STARTS),
    Target("recovery_worker", "time", ELASTIC, 3, base=("recovery_start", ELASTIC)),
    Target("recovery_leader", "time", ELASTIC, 3, base=("recovery_start", ELASTIC)),
    Target("simulated_10k", "connections", TIERED, 0.05, base=("simulated_10k", FLAT)),
    Target("simulated_10k", "traffic", TIERED, 0.05, base=("simulated_10k", FLAT)),
    Target("simulated_10k", "cpu", TIERED, 15, base=("simulated_1k", TIERED)),
    Target("simulated_10k", "resident", TIERED, 256),
]
