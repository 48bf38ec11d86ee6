"""Stands in for torch.distributed.rpc without autograd, and for paddle.distributed.rpc.

Any importable function runs and any picklable value travels, so every worker of the job can run any code on
the others. A token keeps strangers out. docs/from-torch.md lists the differences.
"""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import rollcall

from .. import _core
from .._errors import make_error
from .._handlers import resolve
from .._values import pickling
from . import _futures, functions
from ._options import BackendType, RpcBackendOptions, find_master, refuse_devices
from ._token import read_token, token_file

__all__ = [
    "BackendType",
    "Future",
    "PyRRef",
    "RRef",
    "RpcBackendOptions",
    "TensorPipeRpcBackendOptions",
    "WorkerInfo",
    "functions",
    "get_all_worker_infos",
    "get_current_worker_info",
    "get_rpc_timeout",
    "get_worker_info",
    "init_rpc",
    "is_available",
    "remote",
    "rpc_async",
    "rpc_sync",
    "shutdown",
]

T = TypeVar("T")
Args = Sequence[Any] | None
Keywords = Mapping[str, Any] | None

TensorPipeRpcBackendOptions = RpcBackendOptions
Future = _futures.PlainFuture

_FEWEST_HANDLER_THREADS = 64  # The library's default. Threads start only when they are needed.


class _Defaults:
    timeout = 0.0  # Only init_rpc() sets it. 0 is none.


_defaults = _Defaults()


@dataclasses.dataclass(frozen=True)
class WorkerInfo(rollcall.WorkerInfo):
    """With both libraries' fields: `id` is the rank."""

    @property
    def id(self) -> int:
        return self.rank


def _info(worker: rollcall.WorkerInfo) -> WorkerInfo:
    return WorkerInfo(worker.name, worker.rank, worker.ip, worker.port)


def _limit(timeout: float | None) -> float | None:
    """A negative timeout is the default, and 0 is none."""
    return (_defaults.timeout if timeout is None or timeout < 0 else timeout) or None


def is_available() -> bool:
    return True


def _join(name: str, rank: int | None, world_size: int | None, master: str | None, **options: Any) -> None:
    token = None if os.environ.get("ROLLCALL_TOKEN", "").strip() else read_token()
    try:
        rollcall.init_rpc(name, rank, world_size, master, allow_pickle=True, token=token, **options)
    except rollcall.Unauthenticated as error:
        advice = f"; give every host the same ROLLCALL_TOKEN, or the same {token_file()}"
        raise make_error(error.code.value, f"{error}{advice}", error.worker) from None


def _init_as_paddle(
    name: str, rank: int | None = None, world_size: int | None = None, master_endpoint: str | None = None
) -> None:
    _defaults.timeout = 0
    _join(name, rank, world_size, master_endpoint)


def _init_as_torch(
    name: str,
    backend: Any = None,
    rank: int = -1,
    world_size: int | None = None,
    rpc_backend_options: Any = None,
) -> None:
    if backend is not None and getattr(backend, "name", None) != "TENSORPIPE":
        raise NotImplementedError(f"rollcall has no backend {backend!r}")
    options = rpc_backend_options or RpcBackendOptions()
    if getattr(options, "device_maps", None):  # They may be PyTorch's own options.
        refuse_devices()
    if (
        world_size is None
        and rank >= 0
        and rollcall.launch_info().launcher == "none"
        and "WORLD_SIZE" not in os.environ
    ):
        raise NotImplementedError(
            "rollcall needs a world_size; to add workers to a running job, see its elastic jobs"
        )
    _defaults.timeout = options.rpc_timeout
    threads = options.num_worker_threads if options.num_worker_threads > _FEWEST_HANDLER_THREADS else None
    size = (
        int(os.environ["WORLD_SIZE"])
        if world_size in (None, -1) and "WORLD_SIZE" in os.environ
        else world_size
    )
    _join(name, rank if rank >= 0 else None, size, find_master(options.init_method), handler_threads=threads)


def init_rpc(name: str, *args: Any, **kwargs: Any) -> None:
    """Takes PyTorch's (name, backend, rank, world_size, rpc_backend_options) or Paddle's (name, rank,
    world_size, master_endpoint)."""
    is_paddle = (args and isinstance(args[0], int)) or "master_endpoint" in kwargs
    is_torch = "backend" in kwargs or "rpc_backend_options" in kwargs or (args and not is_paddle)
    if is_paddle or (not is_torch and "PADDLE_MASTER_ENDPOINT" in os.environ):
        if "PADDLE_TRAINER_ID" not in os.environ and len(args) < 3:
            kwargs.setdefault("master_endpoint", os.environ.get("PADDLE_MASTER_ENDPOINT"))
        _init_as_paddle(name, *args, **kwargs)
    else:
        _init_as_torch(name, *args, **kwargs)


def shutdown(graceful: bool = True, timeout: float = 0) -> None:
    """Waits for every worker and every call. If not `graceful`, it leaves at once and counts as lost."""
    if timeout > 0:
        raise NotImplementedError(
            "rollcall's shutdown has no timeout; it ends by itself when a worker is lost"
        )
    if graceful:
        rollcall.shutdown()
    else:
        _core.abandon()


def get_rpc_timeout() -> float:
    return _defaults.timeout


def get_worker_info(worker_name: str | None = None, *, name: str | None = None) -> WorkerInfo:
    return _info(rollcall.get_worker_info(worker_name or name))


def get_current_worker_info() -> WorkerInfo:
    return get_worker_info()


def get_all_worker_infos() -> list[WorkerInfo]:
    return [_info(worker) for worker in rollcall.get_all_worker_infos()]


def rpc_sync(
    to: Any,
    func: Any = None,
    args: Args = None,
    kwargs: Keywords = None,
    timeout: float | None = -1,
    *,
    fn: Any = None,
) -> Any:
    """`fn` is Paddle's name for `func`."""
    return rollcall.rpc_sync(
        to, fn if func is None else func, args or (), kwargs, _limit(timeout), detached=True
    )


def rpc_async(
    to: Any,
    func: Any = None,
    args: Args = None,
    kwargs: Keywords = None,
    timeout: float | None = -1,
    *,
    fn: Any = None,
) -> Any:
    """Gives a torch.futures.Future if PyTorch has been imported, and otherwise one with the same methods."""
    return _futures.wrap(
        rollcall.rpc_async(
            to, fn if func is None else func, args or (), kwargs, _limit(timeout), detached=True
        )
    )


@rollcall.register(name="compat.RRef")
class _Box:
    """What an RRef refers to: a value, or a function's result that is still to come.

    It has no methods, since those would take turns, and PyTorch's calls on an RRef run at the same time.
    """

    def __init__(self, func: Any = None, args: Sequence[Any] = (), kwargs: Keywords = None) -> None:
        if not pickling.allowed:
            raise rollcall.InvalidArgument(
                "this worker has not joined through rollcall.compat, or with allow_pickle"
            )
        start: rollcall.Promise[None] = rollcall.Promise()
        self.value = start.future()
        if func is not None:
            self.value = self.value.when_ready(
                lambda _: resolve(func(*args, **(kwargs or {})), is_sent=False)
            )
        start.set_value()


def _box_of(reference: rollcall.RRef[_Box]) -> _Box:
    box: _Box = _core.local_object(reference._reference)
    return box


def _fetch(reference: rollcall.RRef[_Box]) -> rollcall.Future[Any]:
    return _box_of(reference).value


def _invoke(reference: rollcall.RRef[_Box], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return getattr(_fetch(reference).wait(), name)(*args, **kwargs)


class _Proxy:
    def __init__(self, send: Callable[..., Any], reference: rollcall.RRef[_Box], timeout: float) -> None:
        self.__send, self.__reference, self.__timeout = send, reference, timeout

    def __getattr__(self, name: str) -> Callable[..., Any]:
        reference = self.__reference
        return lambda *args, **kwargs: self.__send(
            reference.owner(), _invoke, (reference, name, args, kwargs), None, self.__timeout
        )


class RRef(Generic[T]):
    """A reference to a value on some worker. RRef(value) makes one to a local value, which is not copied."""

    def __init__(self, value: T, type_hint: Any = None) -> None:
        self._remote = rollcall.remote(rollcall.rank(), _Box)
        given: rollcall.Promise[Any] = rollcall.Promise()
        given.set_value(value)
        _box_of(self._remote).value = given.future()

    def owner(self) -> WorkerInfo:
        return _info(self._remote.owner())

    def owner_name(self) -> str:
        return self._remote.owner().name

    def is_owner(self) -> bool:
        return self._remote.owner().rank == rollcall.rank()

    def confirmed_by_owner(self) -> bool:
        return True

    def local_value(self) -> T:
        """The value itself, on its owner. It blocks until the value is there."""
        if not self.is_owner():
            raise rollcall.InvalidArgument(
                f"local_value() is for the RRef's owner, {self.owner_name()!r}; use to_here()"
            )
        value: T = _fetch(self._remote).wait()
        return value

    def to_here(self, timeout: float = -1) -> T:
        """Blocks for a copy of the value. Its owner gets the value itself."""
        if self.is_owner():
            if not _fetch(self._remote).wait_for(_limit(timeout) or float("inf")):
                raise rollcall.Timeout("to_here() timed out")
            return self.local_value()
        value: T = rpc_sync(self._remote.owner(), _fetch, (self._remote,), None, timeout)
        return value

    def rpc_sync(self, timeout: float = -1) -> Any:
        """`rref.rpc_sync().method(x)` calls the value's method on its owner."""
        return _Proxy(rpc_sync, self._remote, timeout)

    def rpc_async(self, timeout: float = -1) -> Any:
        return _Proxy(rpc_async, self._remote, timeout)

    def remote(self, timeout: float = -1) -> Any:
        return _Proxy(remote, self._remote, timeout)

    def backward(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("rollcall has no distributed autograd")

    def __repr__(self) -> str:
        return f"RRef(owner={self.owner_name()!r})"


PyRRef = RRef


def remote(
    to: Any, func: Callable[..., Any], args: Args = None, kwargs: Keywords = None, timeout: float = -1
) -> RRef[Any]:
    """Starts a function on a worker, and leaves its result there. It waits only until the worker has the call."""
    made: RRef[Any] = RRef.__new__(RRef)
    made._remote = rollcall.remote(
        to, _Box, (func, args or (), kwargs and dict(kwargs)), None, _limit(timeout)
    )
    return made


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"rollcall.compat.rpc does not support {name!r}; docs/from-torch.md lists what it has"
    )
