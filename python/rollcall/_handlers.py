"""Wraps Python callables as the extension module runs them.

Each has the *untyped* signature, which takes any arguments and keywords and is what Python callers use. One
whose annotations are complete also has the signature that those spell, for C++.
"""

import inspect
import typing
from collections.abc import Callable
from typing import Any

from . import _annotations, _core
from ._asyncio import current_call, run_on_loop
from ._logging import logger
from ._streams import producer_of

UNTYPED_PARAMETERS = "(list<any>,map<str,any>)"
UNTYPED = _core.FunctionType.parse(f"{UNTYPED_PARAMETERS}->any")
UNTYPED_STREAM = _core.FunctionType.parse(f"{UNTYPED_PARAMETERS}->stream<any>")
UNTYPED_CONSTRUCTOR = _core.FunctionType.parse(f"{UNTYPED_PARAMETERS}->void")

Definition = tuple[str, list[tuple[_core.FunctionType, Callable[..., Any]]]]

_COMMON_RESULTS = frozenset((type(None), bool, int, float, str, bytes, tuple, list, dict, _core.Future))


def gives_stream(function: Callable[..., Any]) -> bool:
    inner = inspect.unwrap(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        return True
    try:
        return _annotations.is_stream(getattr(inner, "__annotations__", {}).get("return"))
    except NameError:
        return False


def resolve(result: Any, is_sent: bool = True) -> Any:
    """Turns a result that is still to come, of asyncio, concurrent.futures or PyTorch, into our kind of future."""
    if type(result) in _COMMON_RESULTS:
        return result
    if inspect.isawaitable(result):
        try:
            call = current_call.get() or _core.this_call()
        except RuntimeError:
            call = None
        return run_on_loop(result, call, is_sent)
    if not hasattr(type(result), "add_done_callback"):
        return result
    promise: _core.Promise[Any] = _core.Promise()

    def pass_on(done: Any) -> None:
        try:
            promise.set_value(done.result() if hasattr(done, "result") else done.wait())
        except BaseException as error:  # noqa: BLE001
            promise.set_exception(error)

    result.add_done_callback(pass_on)
    return promise.future()


def _read_annotations(
    function: Callable[..., Any], skipped: int, result: str | None
) -> tuple[str, list[_annotations.WireType]]:
    annotated = function if inspect.isroutine(function) else type(function).__call__
    hints = typing.get_type_hints(annotated, include_extras=True)
    parameters = []
    for parameter in list(inspect.signature(function).parameters.values())[skipped:]:
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            if parameter.kind == parameter.KEYWORD_ONLY and parameter.default is not parameter.empty:
                continue
            raise _annotations.NoSignature(parameter.name)
        parameters.append(_annotations.wire_type(hints[parameter.name]))
    result = result or _annotations.result_text(hints["return"])
    return f"({','.join(parameter.text for parameter in parameters)})->{result}", parameters


def define(
    name: str,
    function: Callable[..., Any],
    annotated: Callable[..., Any] | None = None,
    role: str = "function",
) -> Definition:
    """`annotated` stands in for the function's signature. A "method" or "constructor" has `self` first."""
    annotated = annotated or function
    finish: Callable[[Any], Any] = resolve
    untyped = UNTYPED
    if role == "constructor":
        finish, untyped = (lambda made: made), UNTYPED_CONSTRUCTOR
    elif gives_stream(annotated):
        finish, untyped = producer_of, UNTYPED_STREAM

    def run_function(args: list[Any], kwargs: dict[str, Any]) -> Any:
        return finish(function(*args, **kwargs))

    def run_method(self: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return finish(function(self, *args, **kwargs))

    run_untyped: Any = run_method if role == "method" else run_function
    forms = [(untyped, run_untyped)]
    try:
        text, parameters = _read_annotations(
            annotated, role != "function", "void" if role == "constructor" else None
        )
    except (_annotations.NoSignature, KeyError, NameError, TypeError, ValueError) as reason:
        logger.debug("only Python can call %r, because of this annotation: %r", name, reason)
        return name, forms
    if role == "method":
        parameters.insert(0, _annotations.WireType("self"))
    if ("->stream<" in text) != (untyped is UNTYPED_STREAM):
        return name, forms

    def run_typed(*args: Any) -> Any:
        return finish(function(*map(_annotations.WireType.apply, parameters, args)))

    # The first signature is the one that a mismatch names.
    return name, [(_core.FunctionType.parse(text), run_typed), *forms]
