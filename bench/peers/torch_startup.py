"""A whole job of PyTorch's RPC that does nothing: forked after the import, over TCP on loopback.

As under torchrun, the parent hosts the store. One of the arguments is workers=N.
"""

import importlib
import os
import socket
import sys
import time
import traceback


def run_worker(rank: int, size: int) -> int:
    rpc = importlib.import_module("torch.distributed.rpc")
    try:
        options = rpc.TensorPipeRpcBackendOptions(_transports=["uv"], _channels=["basic"])
        rpc.init_rpc(f"worker{rank}", rank=rank, world_size=size, rpc_backend_options=options)
        rpc.get_worker_info(f"worker{size - 1}")
        rpc.shutdown()
    except (RuntimeError, ValueError):
        traceback.print_exc()
        return 1
    return 0


def main() -> int:
    size = next(int(word.removeprefix("workers=")) for word in sys.argv if word.startswith("workers="))
    listener = socket.create_server(("127.0.0.1", 0), backlog=size)
    port = listener.getsockname()[1]
    os.environ.update(
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        TORCHELASTIC_USE_AGENT_STORE="True",
        TP_SOCKET_IFNAME="lo",
        GLOO_SOCKET_IFNAME="lo",
        RES_OPTIONS="attempts:0",  # PyTorch looks up each connection's name, and DNS is not what is measured.
    )
    importlib.import_module("torch.distributed.rpc")  # By name, so that mypy needs no PyTorch.
    distributed = importlib.import_module("torch.distributed")

    start, cpu_before = time.perf_counter(), sum(os.times()[:4])
    for rank in range(size):
        if os.fork() == 0:
            listener.close()
            os._exit(run_worker(rank, size))
    # Its thread starts only now, as a fork would not copy it.
    store = distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    failures = sum(os.wait()[1] != 0 for _ in range(size))
    print("metric time", time.perf_counter() - start)
    print("metric cpu", sum(os.times()[:4]) - cpu_before)
    del store
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
