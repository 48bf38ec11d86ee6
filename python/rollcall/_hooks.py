"""The functions that the extension module calls, by these names."""

import atexit
import sys
from collections.abc import Callable
from typing import Any

from . import _core
from ._asyncio import await_future, current_call
from ._calls import RRef as make_rref
from ._calls import call
from ._calls import make_call_error as make_error
from ._errors import describe_exception
from ._logging import log, update_log_level
from ._registry import addresses
from ._streams import Stream as make_stream
from ._values import rebuild, rebuild_array, reduce

__all__ = [
    "addresses",
    "await_future",
    "call",
    "describe_exception",
    "log",
    "make_error",
    "make_rref",
    "make_stream",
    "rebuild",
    "rebuild_array",
    "recover",
    "reduce",
    "then",
]

get_current_call = current_call.get


def then(future: _core.Future[Any], continuation: Callable[[Any], Any]) -> _core.Future[Any]:
    return future.when_ready(lambda done: continuation(done.wait()))


def recover(future: _core.Future[Any], recovery: Callable[[Exception], Any]) -> _core.Future[Any]:
    def settle(done: _core.Future[Any]) -> Any:
        try:
            return done.wait()
        except Exception as error:  # noqa: BLE001
            return recovery(error)

    return future.when_ready(settle)


_core.set_hooks(sys.modules[__name__])
update_log_level()
atexit.register(_core.prepare_to_exit)
