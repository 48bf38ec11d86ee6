"""PyTorch's backend options, and where a program that uses them meets."""

import enum
import os
import sys
from typing import Any


class BackendType(enum.Enum):
    TENSORPIPE = "TENSORPIPE"


def refuse_devices() -> None:
    raise NotImplementedError("rollcall has no device maps; move tensors to the CPU before they are sent")


class RpcBackendOptions:
    """Of the other options, rollcall needs none: it chooses its own transport."""

    def __init__(
        self,
        *,
        num_worker_threads: int = 16,
        rpc_timeout: float = 60.0,
        init_method: str = "env://",
        device_maps: Any = None,
        devices: Any = None,
        _transports: Any = None,
        _channels: Any = None,
    ) -> None:
        if device_maps or devices:
            refuse_devices()
        self.num_worker_threads = num_worker_threads
        self.rpc_timeout = rpc_timeout
        self.init_method = init_method

    def set_device_map(self, to: str, device_map: Any) -> None:
        refuse_devices()

    def set_devices(self, devices: Any) -> None:
        refuse_devices()


def _port_of_process_group() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if not distributed or not distributed.is_available() or not distributed.is_initialized():
        return None
    store = distributed.distributed_c10d._get_default_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "port", None)


def find_master(init_method: str) -> str | None:
    """The master's URL, or None where the launcher's settings say it."""
    if init_method.startswith("env://"):
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
        if not host or not port or "ROLLCALL_MASTER" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
            return None
        init_method = f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
    # A process group that has met on that port hosts PyTorch's store there.
    if init_method.startswith("tcp://") and init_method.partition("?")[0].endswith(
        f":{_port_of_process_group()}"
    ):
        return "c10d" + init_method.removeprefix("tcp")
    return init_method
