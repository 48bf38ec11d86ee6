"""Joining and leaving a job, and who is in it."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from . import _calls, _core, _registry
from ._annotations import WireType, wire_type
from ._calls import Seconds, Worker
from ._errors import InvalidArgument
from ._logging import update_log_level
from ._records import LaunchInfo, Stats, WorkerInfo, WorkerState
from ._stores import Store
from ._values import pickling


def init_rpc(
    name: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    master_endpoint: str | None = None,
    *,
    allow_pickle: bool = False,
    **options: Any,
) -> None:
    """Joins the job, and blocks until every worker has. A launcher provides whatever is left out.

    `options` are those of docs/configuration.md, with times in seconds. With `allow_pickle`, which needs a
    token, any importable function runs and any picklable value travels.
    """
    if _core.stats()["state"] != WorkerState.outside:
        raise InvalidArgument("this worker is in a job already, or is still joining or leaving one")
    settings = _core.Options()
    options.update(name=name, rank=rank, world_size=world_size, master_endpoint=master_endpoint)
    for option, value in options.items():
        if option.startswith("_") or not hasattr(_core.Options, option):
            raise TypeError(f"init_rpc() has no option {option!r}")
        try:
            if value is not None:
                setattr(settings, option, value._store if isinstance(value, Store) else value)
        except TypeError:
            raise TypeError(
                f"init_rpc() cannot take a {type(value).__name__} such as this as its {option}"
            ) from None
    if allow_pickle and not (options.get("token") or os.environ.get("ROLLCALL_TOKEN", "").strip()):
        raise InvalidArgument(
            "allow_pickle lets whoever can connect run any code, so it needs a token; set ROLLCALL_TOKEN"
        )
    update_log_level()
    pickling.allowed = allow_pickle
    _calls.known_types.clear()
    _registry.start_serving(allow_pickle)
    _core.join(settings)


def shutdown(allow_lost: bool = False) -> None:
    """Keeps serving until every worker has called it and no call is left anywhere, and then leaves the job.

    Afterwards it raises WorkerLost if a worker was lost, unless that is allowed.
    """
    _core.shutdown(allow_lost)


def leave() -> None:
    """Takes this worker out of an elastic job, which goes on. It first finishes its calls and handlers."""
    _core.leave()


def launch_info() -> LaunchInfo:
    """What the launcher says about this process. It works before init_rpc()."""
    return LaunchInfo(**_core.launch_info())


def get_worker_info(worker: Worker | None = None) -> WorkerInfo:
    """The latest process with that name or rank, or this one."""
    return get_current_worker_info() if worker is None else WorkerInfo(**_core.get_worker_info(worker))


def get_current_worker_info() -> WorkerInfo:
    return WorkerInfo(**_core.get_current_worker_info())


def get_all_worker_infos() -> list[WorkerInfo]:
    """In rank order, lost workers included."""
    return [WorkerInfo(**info) for info in _core.get_all_worker_infos()]


def live_workers() -> list[WorkerInfo]:
    """In rank order, without those that are known to be lost or to have left."""
    return [WorkerInfo(**info) for info in _core.live_workers()]


def wait_for_worker(worker: Worker, timeout: Seconds = None) -> WorkerInfo:
    """Blocks until a worker of that name or rank is alive. Where none can come, it raises at once."""
    return WorkerInfo(**_core.wait_for_worker(worker, timeout))


def _add_callback(is_for_losses: bool, callback: Callable[..., Any]) -> int:
    try:
        inspect.signature(callback).bind(None)
        count = 1
    except ValueError:  # Some built-in functions do not say.
        count = 1
    except TypeError:
        inspect.signature(callback).bind(None, 0)
        count = 2
    return _core.add_callback(
        is_for_losses, lambda info, incarnation: callback(*(WorkerInfo(**info), incarnation)[:count])
    )


def on_worker_lost(callback: Callable[..., Any]) -> int:
    """Calls callback(worker), or callback(worker, incarnation), on a pool thread for each that is lost or leaves.

    Returns an id for remove_callback().
    """
    return _add_callback(True, callback)


def on_worker_joined(callback: Callable[..., Any]) -> int:
    """The same for each latecomer to an elastic job."""
    return _add_callback(False, callback)


@functools.cache
def _stats_type() -> WireType:
    return wire_type(Stats)


def stats() -> Stats:
    """What this worker is doing, and has done. It does not block, and works at any time."""
    return _stats_type().apply(_core.stats())  # type: ignore[no-any-return]
