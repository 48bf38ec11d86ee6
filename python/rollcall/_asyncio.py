"""Awaiting futures, and running `async def` handlers on an event loop."""

import contextvars
import os
import threading
from collections.abc import Awaitable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core

if TYPE_CHECKING:
    import asyncio  # Importing it takes longer than joining a job, so that waits until it is needed.

T = TypeVar("T")

current_call: contextvars.ContextVar[_core.CallContext | None] = contextvars.ContextVar(
    "rollcall.call", default=None
)
"""The call that this asyncio task handles. A pool thread's is known to the library instead."""


class _Handlers:
    """The loop for handlers, and their tasks, of which a loop keeps only weak references."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # Guards `loop`. Only the loop's thread uses `tasks`.
        self.loop: asyncio.AbstractEventLoop | None = None
        self.tasks: set[asyncio.Task[Any]] = set()

    def get_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        with self.lock:
            if self.loop is None or self.loop.is_closed():
                self.loop = asyncio.new_event_loop()
                threading.Thread(target=self.loop.run_forever, name="rollcall-asyncio", daemon=True).start()
            return self.loop


_handlers = _Handlers()
os.register_at_fork(after_in_child=_handlers.__init__)  # type: ignore[misc]


def use_event_loop(loop: "asyncio.AbstractEventLoop") -> None:
    """Runs `async def` handlers on this loop, so that they can share queues and locks with its other tasks.

    Without it they run on a loop in a thread of its own. The loop must keep running while it may be called, so
    leave the job with `await asyncio.to_thread(rollcall.shutdown)`.
    """
    with _handlers.lock:
        _handlers.loop = loop


def run_on_loop(
    awaitable: Awaitable[Any], call: _core.CallContext | None, is_sent: bool = True
) -> _core.Future[Any]:
    """A result that `is_sent` is copied at once, before the loop's next task can change it."""
    promise: _core.Promise[Any] = _core.Promise()
    loop = _handlers.get_loop()

    async def run() -> None:
        current_call.set(call)
        try:
            result: Any = await awaitable
            if isinstance(result, _core.Future):
                result = await result
            promise.set_value(_core.Snapshot(result) if is_sent and result is not _core.END else result)
        except GeneratorExit:
            raise
        except BaseException as error:  # noqa: BLE001  Even SystemExit must not stop the loop.
            promise.set_exception(error)

    def start() -> None:
        task = loop.create_task(run())
        _handlers.tasks.add(task)
        task.add_done_callback(_handlers.tasks.discard)

    loop.call_soon_threadsafe(start)
    return promise.future()


def await_future(future: _core.Future[T], cancels: bool = True) -> Generator[Any, None, T]:
    import asyncio

    if not future.done():
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        future.when_ready(
            lambda _: loop.call_soon_threadsafe(wake)
        ).ignore()  # The loop may be closed by then.
        try:
            yield from woken
        except asyncio.CancelledError:
            if cancels:
                future.ignore()
                future.cancel()
            raise
    return future.wait()
