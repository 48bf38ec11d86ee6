"""Both ends of a stream."""

import types
from collections.abc import AsyncIterable, Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from . import _core
from ._asyncio import await_future, run_on_loop

T = TypeVar("T")


class Stream(Generic[T]):
    """The items that a remote generator yields, for `for` or `async for`. It has one consumer.

    The producer runs a bounded way ahead. Its failure is raised after the items before it. Dropping the stream
    stops the producer.
    """

    def __init__(self, reader: _core.ItemReader) -> None:
        self._reader = reader
        self._pending: _core.Future[Any] | None = None  # It outlasts a cancelled await, so no item is lost.

    def cancel(self) -> None:
        """Stops the producer, without waiting for it."""
        self._reader.cancel()

    def __iter__(self) -> "Stream[T]":
        return self

    def __aiter__(self) -> "Stream[T]":
        return self

    def __next__(self) -> T:
        item: T = self._pending.wait() if self._pending else self._reader.read()
        self._pending = None
        if item is _core.END:
            raise StopIteration
        return item

    @types.coroutine
    def _read(self) -> Generator[Any, None, Any]:
        self._pending = self._pending or self._reader.read_later()
        item = yield from await_future(self._pending, cancels=False)
        self._pending = None
        return item

    async def __anext__(self) -> T:
        item: T = await self._read()
        if item is _core.END:
            raise StopAsyncIteration
        return item


def producer_of(items: Iterable[Any] | AsyncIterable[Any]) -> Callable[[], Any]:
    """A function that gives the next item or END, or a future of either."""
    if isinstance(items, AsyncIterable):
        source, call = aiter(items), _core.this_call()

        async def read() -> Any:
            return await anext(source, _core.END)

        return lambda: run_on_loop(read(), call)
    iterator = iter(items)
    return lambda: next(iterator, _core.END)
