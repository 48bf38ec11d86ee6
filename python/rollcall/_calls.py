"""Calls of functions and of remote objects' methods."""

import datetime
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from . import _core, _pickled_calls
from ._annotations import class_names
from ._asyncio import current_call
from ._errors import Error, InvalidArgument, SignatureMismatch, UnknownFunction, WorkerLost, make_error
from ._errors import Timeout as TimedOut
from ._handlers import UNTYPED_PARAMETERS
from ._records import WorkerInfo
from ._registry import addresses
from ._values import Travels, pickling

T = TypeVar("T")
Worker = str | int | WorkerInfo
Callee = str | Callable[..., Any]
Seconds = float | datetime.timedelta | None
Keywords = Mapping[str, Any] | None


class _Found(NamedTuple):
    type: _core.FunctionType
    is_untyped: bool


known_types: dict[tuple[Any, str], _Found] = {}
"""What workers have said of their functions, by worker and name. init_rpc() empties it."""

_NO_KEYWORDS: dict[str, Any] = {}


def _look_up(worker: Any, name: str, timeout: Seconds) -> _Found:
    if isinstance(worker, (str, int)) and (known := known_types.get((worker, name))):
        return known
    if hasattr(worker, "name"):
        return _look_up(worker.name, name, timeout)
    try:
        texts = [text for _, text in _core.list_functions(worker, name or " ", timeout, current_call.get())]
    except Error as error:
        text = str(error).replace("'rollcall.functions'", repr(name), 1)
        raise make_error(error.code.value, text, error.worker, error.function and name) from None
    if not texts:
        info = _core.get_worker_info(worker)
        text = f"worker {info['name']!r} (rank {info['rank']}) has no function {name!r}; register or serve it there, before init_rpc or a barrier"
        raise make_error("unknown_function", text, info["name"], name)
    known = known_types[worker, name] = _Found(
        _core.FunctionType.parse(texts[-1]), texts[-1].startswith(UNTYPED_PARAMETERS)
    )
    return known


def _forget_types(name: str) -> None:
    for key in [key for key in list(known_types) if key[1] == name]:
        known_types.pop(key, None)


def make_call_error(code: str, text: str, worker: str, function: str, cause: Error | None) -> Error:
    """A mismatch means that the name has been served anew, so the next call must ask for its signature."""
    if code == "signature_mismatch":
        _forget_types(function)
    return make_error(code, text, worker, function, cause)


def _arrange(name: str, is_untyped: bool, args: Sequence[Any], kwargs: Keywords) -> Sequence[Any]:
    if not isinstance(args, (tuple, list)):
        raise TypeError(
            f"the args of {name!r} must be a tuple or a list, not {type(args).__name__}; for one, write args=(x,)"
        )
    if is_untyped:
        return args, dict(kwargs) if kwargs else _NO_KEYWORDS
    if kwargs:
        raise TypeError(f"{name!r} is a C++ function, and takes no keyword arguments")
    return args


def _name_the_argument(name: str, is_untyped: bool, args: Sequence[Any], kwargs: Keywords) -> None:
    """After a TypeError: raises a better one if an argument cannot be converted at all."""
    for label, value in (*enumerate(args, 1), *(kwargs or {}).items()):
        try:
            _core.check_value(value, is_untyped)
        except TypeError as error:
            raise TypeError(f"argument {label!r} of {name!r}: {error}") from None


def _failed(error: Error) -> _core.Future[Any]:
    def fail(_: Any) -> None:
        raise error

    ready: _core.Promise[None] = _core.Promise()
    ready.set_value()
    return ready.future().when_ready(fail)  # Unlike a promise's, its failure is logged if nobody looks.


def _call_by_name(
    to: Any,
    worker: Worker,
    listed_name: str,
    name: str,
    args: Sequence[Any],
    kwargs: Keywords,
    wait: bool,
    timeout: Seconds,
    detached: bool,
) -> Any:
    """Asks `worker` for the type of `listed_name`, unless that is known, and then calls `name` on `to`."""
    try:
        found = _look_up(worker, listed_name, timeout)
    except (TimedOut, UnknownFunction, WorkerLost) as error:
        if wait:
            raise
        return _failed(error)
    arguments = _arrange(name, found.is_untyped, args, kwargs)
    try:
        return _core.call(to, name, found.type, arguments, wait, timeout, detached, current_call.get())
    except (TypeError, OverflowError) as error:
        if not isinstance(error, Error):
            _forget_types(listed_name)
            _name_the_argument(name, found.is_untyped, args, kwargs)
        raise
    except SignatureMismatch:  # The call did not run.
        if _look_up(worker, listed_name, timeout) == found:
            raise
    return _call_by_name(to, worker, listed_name, name, args, kwargs, wait, timeout, detached)


def call(
    to: Worker,
    fn: Callee,
    args: Sequence[Any],
    kwargs: Keywords,
    wait: bool,
    timeout: Seconds,
    detached: bool,
) -> Any:
    """rpc_sync() and rpc_async(), apart from the most common case, which the extension module takes itself."""
    if isinstance(fn, str):
        return _call_by_name(to, to, fn, fn, args, kwargs, wait, timeout, detached)
    address = addresses.get(fn) if fn.__hash__ else None  # type: ignore[truthy-function]
    arguments = _arrange(getattr(fn, "__name__", "a callable"), True, args, kwargs)
    if address:
        name, function_type = address
    elif pickling.allowed and callable(fn):
        name, function_type, encoded = _pickled_calls.address_of(fn)
        arguments = (encoded, *args), arguments[1]
    else:
        raise UnknownFunction(
            f"{_name_of(fn)!r} is not registered in this process; decorate it with @rollcall.register, or call it by name"
        )
    try:
        return _core.call(to, name, function_type, arguments, wait, timeout, detached, current_call.get())
    except TypeError as error:
        if not isinstance(error, Error):
            _name_the_argument(_name_of(fn), True, args, kwargs)
        raise


def _name_of(fn: Any) -> str:
    return fn if isinstance(fn, str) else getattr(fn, "__name__", repr(fn))


def functions(worker: Worker, timeout: Seconds = None) -> list[tuple[str, str]]:
    """The names and signatures of a worker's functions."""
    return _core.list_functions(worker, "", timeout, current_call.get())


def wait_all(futures: Iterable[_core.Future[T]]) -> list[T]:
    """Blocks until all are complete. Returns their values in order, or raises the first failure."""
    futures = list(futures)
    for future in futures:
        future.wait_for(float("inf"))
        future.ignore()
    return [future.wait() for future in futures]


def wait_any(futures: Iterable[_core.Future[Any]]) -> int:
    """Blocks until one is complete, failed or not, and returns its index."""
    return _core.wait_any(list(futures))


class _Methods:
    def __init__(self, call: Callable[..., Any], timeout: Seconds) -> None:
        self._call, self._timeout = call, timeout

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: self._call(name, args, kwargs, self._timeout)


class RRef(Travels, Generic[T]):
    """A reference to an object on some worker, its owner. It may be an argument or a result.

    Calls on one object run one at a time, in the order in which each thread made them. An `async def` method
    gives up its turn at once. The object is destroyed when the last reference anywhere has gone.
    """

    def __init__(self, reference: _core.Reference) -> None:
        if not isinstance(reference, _core.Reference):
            raise InvalidArgument(
                "an RRef comes from remote(); for a local object, use remote(rank(), Class)"
            )
        self._reference = reference

    @functools.cached_property
    def _owner(self) -> WorkerInfo:
        return WorkerInfo(**self._reference.owner())

    def owner(self) -> WorkerInfo:
        return self._owner

    def _call(
        self,
        method: Callee,
        args: Sequence[Any],
        kwargs: Keywords,
        wait: bool,
        timeout: Seconds,
        detached: bool,
    ) -> Any:
        name = _name_of(method)
        listed_name = f"rollcall.object.{self._reference.class_name}.{name}"
        return _call_by_name(
            self._reference, self._owner.rank, listed_name, name, args, kwargs, wait, timeout, detached
        )

    def rpc_sync(
        self,
        method: Callee | None = None,
        args: Sequence[Any] = (),
        kwargs: Keywords = None,
        timeout: Seconds = None,
        *,
        detached: bool = False,
    ) -> Any:
        """Calls a method, given as Class.method or by name. `ref.rpc_sync().method(x)` does the same."""
        if method is None:
            return _Methods(functools.partial(self.rpc_sync, detached=detached), timeout)
        return self._call(method, args, kwargs, True, timeout, detached)

    def rpc_async(
        self,
        method: Callee | None = None,
        args: Sequence[Any] = (),
        kwargs: Keywords = None,
        timeout: Seconds = None,
        *,
        detached: bool = False,
    ) -> Any:
        """The same for a future of the result."""
        if method is None:
            return _Methods(functools.partial(self.rpc_async, detached=detached), timeout)
        return self._call(method, args, kwargs, False, timeout, detached)

    def to_here(self, timeout: Seconds = None) -> T:
        """Blocks for a copy of the object, which must be a value that can travel, such as a dataclass."""
        return self._call("this", (), None, True, timeout, False)  # type: ignore[no-any-return]

    def __copy__(self) -> "RRef[T]":
        return self

    def __deepcopy__(self, memo: Any) -> "RRef[T]":
        return self

    def __repr__(self) -> str:
        return f"RRef({self._reference.class_name} on {self._owner.name})"


def remote(
    to: Worker, cls: type[T] | str, args: Sequence[Any] = (), kwargs: Keywords = None, timeout: Seconds = None
) -> RRef[T]:
    """Builds an object on a worker, and blocks until it is there. `cls` is a registered class, or its name."""
    name = cls if isinstance(cls, str) else class_names.get(cls)
    if name is None:
        raise UnknownFunction(
            f"{_name_of(cls)!r} is not a registered class; decorate it with @rollcall.register"
        )
    found = _look_up(to, f"rollcall.object.{name}.new", timeout)
    arguments = _arrange(name, found.is_untyped, args, kwargs)
    return RRef(_core.construct(to, name, found.type, arguments, timeout, current_call.get()))


class CallContext:
    """What a handler can know about its call. It may be kept, and used on other threads."""

    def __init__(self, context: _core.CallContext) -> None:
        self._context = context

    def caller(self) -> WorkerInfo:
        """Who called. A client that is no worker has rank -1."""
        return WorkerInfo(**self._context.caller())

    def caller_incarnation(self) -> int:
        return self._context.caller_incarnation()

    def deadline(self) -> float | None:
        """When the caller stops waiting, as time.monotonic() counts."""
        return self._context.deadline()

    def cancelled(self) -> bool:
        """Whether the result is no longer wanted. Nothing interrupts a handler, so a long one should ask."""
        return self._context.cancelled()


def this_call() -> CallContext:
    """The call that this thread or task is handling. Raises InvalidArgument outside a handler."""
    return CallContext(current_call.get() or _core.this_call())
