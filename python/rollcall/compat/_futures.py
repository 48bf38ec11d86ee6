"""Futures as PyTorch has them, whose callbacks take the future instead of its value."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._logging import logger


class PlainFuture:
    """For programs that have not imported PyTorch."""

    def __init__(self, source: _core.Future[Any] | None = None) -> None:
        self._promise: _core.Promise[Any] = _core.Promise()
        self._source = source or self._promise.future()

    def wait(self) -> Any:
        return self._source.wait()

    def done(self) -> bool:
        return self._source.done()

    def value(self) -> Any:
        if not self.done():
            raise RuntimeError("value() needs a future that is complete; use wait()")
        return self.wait()

    def then(self, callback: Callable[["PlainFuture"], Any]) -> "PlainFuture":
        return PlainFuture(self._source.when_ready(lambda _: callback(self)))

    def add_done_callback(self, callback: Callable[["PlainFuture"], Any]) -> None:
        self.then(callback)

    def set_result(self, result: Any) -> None:
        if not self._promise.set_value(result):
            raise RuntimeError("a future can be completed only once")

    def set_exception(self, error: BaseException) -> None:
        if not self._promise.set_exception(error):
            raise RuntimeError("a future can be completed only once")


@functools.cache
def _torch_future_class() -> Any:
    """torch.futures.wait_all() and collect_all() take only PyTorch's own class."""

    class CallFuture(sys.modules["torch"].futures.Future):  # type: ignore[misc, name-defined]
        def __init__(self, source: _core.Future[Any]) -> None:
            super().__init__()
            self._unseen_failure = ""
            self._is_seen = False
            self._completed = source.when_ready(self._complete)

        def _complete(self, source: _core.Future[Any]) -> None:
            try:
                result = source.wait()
            except Exception as error:  # noqa: BLE001
                self._unseen_failure = str(error)
                # PyTorch hides the exception from the garbage collector, so it must not lead back here.
                self.set_exception(error.with_traceback(None))
            else:
                self.set_result(result)

        def wait(self) -> Any:
            self._is_seen = True
            if not self.done():
                self._completed.wait()  # Unlike PyTorch's wait, this one ends on Ctrl-C and shows in status.
            return super().wait()

        def value(self) -> Any:
            self._is_seen = True
            return super().value()

        def then(self, callback: Callable[[Any], Any]) -> Any:
            self._is_seen = True
            return super().then(callback)

        def add_done_callback(self, callback: Callable[[Any], Any]) -> None:
            self._is_seen = True
            super().add_done_callback(callback)

        def __del__(self) -> None:
            if self._unseen_failure and not self._is_seen:
                logger.warning("nobody has looked at this failure: %s", self._unseen_failure)

    return CallFuture


def wrap(source: _core.Future[Any]) -> Any:
    return _torch_future_class()(source) if "torch" in sys.modules else PlainFuture(source)
