"""Calls from Python to Python between two processes: rollcall, its compat layer, PyTorch's RPC and Ray.

The arguments are those of the C++ programs: a workload, then variant=SYSTEM-TRANSPORT, seconds=S and bytes=N.
Modules are imported by name, so that each environment, and mypy, needs only its own.
"""

import importlib
import os
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

SETTINGS = dict(word.split("=", 1) for word in sys.argv if "=" in word)
SYSTEM, _, TRANSPORT = SETTINGS["variant"].partition("-")
BURST = 128


def add(a: int, b: int) -> int:
    return a + b


def ends(array: Any) -> float:
    return float(array[0]) + float(array[-1])


def times_of(action: Callable[[], bool]) -> list[float]:
    """After a quarter as long to warm up."""
    times: list[float] = []
    for seconds in (float(SETTINGS["seconds"]) / 4, float(SETTINGS["seconds"])):
        times, end = [], time.perf_counter() + seconds
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            is_right = action()
            times.append(time.perf_counter() - start)
            if not is_right:
                raise RuntimeError("a result is wrong")
    return times


def measure(
    call: Callable[..., Any], start: Callable[..., Any], wait_all: Callable[[list[Any]], list[Any]]
) -> None:
    if "round_trip" in sys.argv:
        print(
            "metric p50", statistics.median(times_of(lambda: bool(call("worker1", add, (2, 3)) == 5))) * 1e6
        )
    elif "pipelined" in sys.argv:
        sums = list(range(2, BURST + 2))
        times = times_of(lambda: wait_all([start("worker1", add, (2, i)) for i in range(BURST)]) == sums)
        print("metric rate", BURST / statistics.mean(times) / 1e3)
    else:
        size = int(SETTINGS["bytes"])
        library = importlib.import_module("numpy" if SYSTEM == "ray" else "torch")
        array = library.ones(size // 4, dtype=library.float32)
        print(
            "metric bandwidth",
            size / statistics.median(times_of(lambda: bool(call("worker1", ends, (array,)) == 2))) / 1e9,
        )


def run_worker(rank: int) -> None:
    rpc = importlib.import_module(
        {"rollcall": "rollcall", "compat": "rollcall.compat.rpc"}.get(SYSTEM, "torch.distributed.rpc")
    )
    if SYSTEM == "rollcall":
        rpc.register(add)
        rpc.register(ends)
        rpc.init_rpc(rank=rank, world_size=2, master_endpoint=f"127.0.0.1:{os.environ['MASTER_PORT']}")
    else:
        choice = {"_transports": ["uv"], "_channels": ["basic"]} if TRANSPORT == "tcp" else {}
        rpc.init_rpc(
            f"worker{rank}",
            rank=rank,
            world_size=2,
            rpc_backend_options=rpc.TensorPipeRpcBackendOptions(**choice),
        )
    if rank == 0:
        measure(rpc.rpc_sync, rpc.rpc_async, lambda futures: [future.wait() for future in futures])
    rpc.shutdown()


def run_pair() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ.update(
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        ROLLCALL_TOKEN=os.urandom(16).hex(),
        ROLLCALL_TRANSPORT=TRANSPORT,
        TP_SOCKET_IFNAME="lo",
        GLOO_SOCKET_IFNAME="lo",
        RES_OPTIONS="attempts:0",  # PyTorch looks up each connection's name, and DNS is not what is measured.
    )
    if SYSTEM != "rollcall" or "argument" in sys.argv:
        importlib.import_module("torch").set_num_threads(1)
    server = os.fork()
    run_worker(0 if server else 1)
    return os.waitstatus_to_exitcode(os.waitpid(server, 0)[1]) if server else 0


def run_ray() -> int:
    """Ray listens on every interface, so its launcher gives it a network namespace with only loopback."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    ray = importlib.import_module("ray")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ray.init(
            num_cpus=1,
            include_dashboard=False,
            object_store_memory=1 << 30,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        actor = ray.remote(
            type("Server", (), {"add": lambda _, a, b: a + b, "ends": lambda _, array: ends(array)})
        ).remote()

        def start(_: str, function: Callable[..., Any], args: Any) -> Any:
            return getattr(actor, function.__name__).remote(*args)

        measure(lambda *words: ray.get(start(*words)), start, ray.get)
        ray.shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(run_ray() if SYSTEM == "ray" else run_pair())
