"""Hosts PyTorch's store while it runs a command, which finds the port in STORE_PORT."""

import importlib
import os
import resource
import socket
import subprocess
import sys


def main() -> int:
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    distributed = importlib.import_module("torch.distributed")  # By name, so that mypy needs no PyTorch.
    # PyTorch looks up the name of each connection's address, and DNS is not what is measured.
    os.environ["RES_OPTIONS"] = "attempts:0"
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    return subprocess.call(sys.argv[1:], env={**os.environ, "STORE_PORT": str(store.port)})


if __name__ == "__main__":
    sys.exit(main())
