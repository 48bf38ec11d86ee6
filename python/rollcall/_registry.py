"""The functions and classes that this process runs for others."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from . import _core, _pickled_calls
from ._annotations import class_names
from ._errors import InvalidArgument
from ._handlers import UNTYPED, UNTYPED_STREAM, Definition, define, gives_stream

F = TypeVar("F", bound=Callable[..., Any])

addresses: dict[Any, tuple[str, _core.FunctionType]] = {}
"""How each registered function is called."""

_registered: dict[str, Callable[..., Any]] = {}

# The signatures of the classes that the library has. It forgets functions when it leaves a job, but never classes.
_class_types: dict[str, list[Any]] = {}


def _origin(item: Any) -> tuple[Any, Any]:
    return getattr(item, "__module__", None), getattr(item, "__qualname__", id(item))


def _define_method(class_name: str, name: str) -> Definition:
    kind: Any = _registered[class_name]
    is_plain = inspect.isfunction(inspect.getattr_static(kind, name))

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)

    return define(name, call, getattr(kind, name) if is_plain else call, "method")


def _offer_class(name: str, kind: type) -> None:
    def construct(*args: Any, **kwargs: Any) -> Any:
        return _registered[name](*args, **kwargs)

    def without_arguments(self: Any) -> None: ...

    initialiser = kind.__init__ if kind.__init__ is not object.__init__ else without_arguments  # type: ignore[misc]
    if inspect.isroutine(getattr(kind, "this", None)):  # to_here() goes by that name.
        raise InvalidArgument(f"a method of the class {name!r} cannot be named 'this'")
    constructor = define(name, construct, initialiser, "constructor")
    names = [member for member in dir(kind) if not member.startswith("_") or member == "__call__"]
    methods = [
        _define_method(name, member) for member in names if inspect.isroutine(getattr(kind, member, None))
    ]

    def copy(self: Any) -> Any:
        return self

    copy.__annotations__ = {"return": kind}
    methods.append(define("this", copy, role="method"))
    types = [(member, [form[0] for form in forms]) for member, forms in (constructor, *methods)]
    if name not in _class_types:
        _core.register_class(constructor, methods)
    if _class_types.setdefault(name, types) != types:
        raise InvalidArgument(
            f"the class {name!r} has been registered with other methods or annotations; restart this process"
        )


def _offer(name: str) -> None:
    item = _registered[name]
    if isinstance(item, type):
        _offer_class(name, item)
        return
    _core.unserve(name)
    _core.serve(define(name, item))


def start_serving(allow_pickle: bool) -> None:
    """Gives the library all that is registered. By now, annotations can name what was defined after them."""
    for name in list(_registered):
        _offer(name)
    _pickled_calls.serve(allow_pickle)


@overload
def register(item: F, /, *, name: str | None = None) -> F: ...
@overload
def register(*, name: str | None = None) -> Callable[[F], F]: ...
def register(item: Any = None, /, *, name: str | None = None) -> Any:
    """Lets other workers call a function, or make objects of a class with remote(). Use it as a decorator.

    The function may be a def, an async def or a generator. It runs on pool threads, many at once. Register it
    before init_rpc(), or afterwards and then pass a barrier().
    """
    if item is None:
        return lambda decorated: register(decorated, name=name)
    name = name or getattr(item, "__name__", None)
    if not callable(item) or not name or name == "<lambda>":
        raise InvalidArgument(
            f"register needs a function or a class with a name, not {item!r}; give one as name="
        )
    # The same definition may run again, as in a notebook.
    if _origin(_registered.get(name, item)) != _origin(item):
        raise InvalidArgument(
            f"two different things are registered as {name!r}; give one another name with name="
        )
    _registered[name] = item
    if isinstance(item, type):
        class_names[item] = name
    else:
        addresses[item] = name, UNTYPED_STREAM if gives_stream(item) else UNTYPED
    if _core.is_initialized():
        _offer(name)
    return item


def serve(name: str, handler: Callable[..., Any]) -> None:
    """Runs any callable, such as a bound method, for calls to that name until unserve() or shutdown()."""
    if not callable(handler):
        raise InvalidArgument(f"serve needs a name and a callable, not {handler!r}")
    _core.serve(define(name, handler))


def unserve(name: str) -> None:
    """Refuses new calls to that name, and waits for the running ones."""
    _core.unserve(name)
