"""Calls of functions that are not registered, between workers that allow pickling."""

import functools
import pickle
import types
from collections.abc import Callable
from typing import Any

from . import _core
from ._handlers import UNTYPED, UNTYPED_STREAM, gives_stream, resolve
from ._streams import producer_of
from ._values import unpickle

# A worker that does not serve these says so in its error, so their names give the reason.
_CALL, _STREAM = "allow_pickle.call", "allow_pickle.stream"


def _address_of(function: Callable[..., Any], encoded: Any) -> tuple[str, _core.FunctionType, Any]:
    return (_STREAM, UNTYPED_STREAM, encoded) if gives_stream(function) else (_CALL, UNTYPED, encoded)


@functools.lru_cache(maxsize=1024)
def _address_by_name(function: Callable[..., Any]) -> tuple[str, _core.FunctionType, Any]:
    return _address_of(function, pickle.dumps(function))


def address_of(function: Callable[..., Any]) -> tuple[str, _core.FunctionType, Any]:
    """The name and type to call, and the argument that goes first."""
    # A function or a class is pickled as its name, which never changes. Any other callable has a state.
    is_builtin = isinstance(function, types.BuiltinFunctionType) and isinstance(
        function.__self__, (types.ModuleType, type, type(None))
    )
    if is_builtin or isinstance(function, (types.FunctionType, type)):
        return _address_by_name(function)
    return _address_of(function, function)


@functools.lru_cache(maxsize=1024)
def _load(name: bytes) -> Any:
    return unpickle(name, [])


def _run(args: list[Any], kwargs: dict[str, Any]) -> Any:
    function = _load(args[0]) if type(args[0]) is bytes else args[0]
    return function(*args[1:], **kwargs)


def serve(is_allowed: bool) -> None:
    _load.cache_clear()
    _core.unserve(_CALL)
    _core.unserve(_STREAM)
    if is_allowed:
        _core.serve((_CALL, [(UNTYPED, lambda args, kwargs: resolve(_run(args, kwargs)))]))
        _core.serve((_STREAM, [(UNTYPED_STREAM, lambda args, kwargs: producer_of(_run(args, kwargs)))]))
