"""The library's errors, and how an exception crosses to another worker."""

import builtins
import enum
import functools
import re
import traceback
from typing import Any, ClassVar

from ._values import find_class, pickling


class ErrorCode(str, enum.Enum):
    """Why an operation failed. Each member equals its name."""

    invalid_argument = "invalid_argument"
    not_initialized = "not_initialized"
    unknown_worker = "unknown_worker"
    unknown_function = "unknown_function"
    signature_mismatch = "signature_mismatch"
    remote_exception = "remote_exception"
    timeout = "timeout"
    cancelled = "cancelled"
    worker_lost = "worker_lost"
    join_conflict = "join_conflict"
    too_large = "too_large"
    overloaded = "overloaded"
    unauthenticated = "unauthenticated"
    unavailable = "unavailable"


class Error(RuntimeError):
    """Any failure of the library's. Each code has a subclass."""

    code: ClassVar[ErrorCode] = ErrorCode.unavailable
    worker: str = ""
    """The name of the worker at fault, if there is one."""
    function: str = ""
    """The name of the function whose call failed, if there is one."""
    cause: "Error | None" = None
    """For a RemoteException: the Error that escaped the handler, if it was one."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class InvalidArgument(Error):
    """A setting or an argument is wrong. Nothing was done."""

    code = ErrorCode.invalid_argument


class NotInitialized(Error):
    """The worker has not joined a job, or has left it."""

    code = ErrorCode.not_initialized


class UnknownWorker(Error):
    """No worker has that name or rank."""

    code = ErrorCode.unknown_worker


class UnknownFunction(Error):
    """The function is neither registered nor served there."""

    code = ErrorCode.unknown_function


class SignatureMismatch(Error):
    """The two sides disagree on the function's types."""

    code = ErrorCode.signature_mismatch


class RemoteException(Error):
    """The handler raised. The text has its traceback. For a built-in exception, this is of that class too."""

    code = ErrorCode.remote_exception

    def __reduce__(self) -> tuple[Any, ...]:
        # The class that also has a built-in base is made at run time, so pickle cannot find it.
        return make_error, (self.code.value, str(self), self.worker, self.function, self.cause)


class Timeout(Error, TimeoutError):
    """The time ran out. A call may or may not have run."""

    code = ErrorCode.timeout


class Cancelled(Error):
    """The operation was cancelled. A call may or may not have run."""

    code = ErrorCode.cancelled


class WorkerLost(Error):
    """A worker that was needed is dead or silent, or has left."""

    code = ErrorCode.worker_lost


class JoinConflict(Error):
    """Two processes disagree about the job, or one does not belong to it."""

    code = ErrorCode.join_conflict


class TooLarge(Error):
    """A size limit was passed. Only that operation failed."""

    code = ErrorCode.too_large


class Overloaded(Error):
    """There was no room for the call, and it did not run."""

    code = ErrorCode.overloaded


class Unauthenticated(Error):
    """The two sides do not share a token."""

    code = ErrorCode.unauthenticated


class Unavailable(Error):
    """A store, a connection or a system resource failed."""

    code = ErrorCode.unavailable


_CLASSES = {kind.code.value: kind for kind in Error.__subclasses__()}
for _kind in (Error, *_CLASSES.values()):
    _kind.__module__ = "rollcall"  # As tracebacks should show it.

# The library keeps 4,096 bytes of a failure's text, and cuts out the middle of a longer one.
_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 1200, 2600
_TRACEBACK = "\n\nTraceback (most recent call last):\n"
_CLASS_NAME = re.compile(r"(?:handler threw|future failed|producer failed): ([\w.]+): ")


def _blank(kind: type[Error]) -> Error:
    """An instance that no constructor has seen, since that of a built-in base may want other arguments."""
    base: Any = kind
    while base.__module__ != "builtins":
        base = base.__base__
    error: Error = base.__new__(kind)
    return error


@functools.lru_cache(maxsize=256)
def _remote_class(kind: type[Exception]) -> type[Error]:
    try:
        mixed: type[Error] = type(kind.__name__, (RemoteException, kind), {"__module__": "rollcall.remote"})
        _blank(mixed)
    except TypeError:
        return RemoteException
    return mixed


def _class_of_remote(text: str) -> type[Error]:
    named = _CLASS_NAME.search(text) if _TRACEBACK in text else None
    module, _, name = named[1].rpartition(".") if named else ("", "", "")
    kind = (
        getattr(builtins, name, None)
        if not module
        else find_class(module, name)
        if pickling.allowed
        else None
    )
    # StopIteration would end the caller's loop, and another Error would be taken for this call's own.
    is_plain = isinstance(kind, type) and issubclass(kind, Exception)
    if is_plain and not issubclass(kind, (Error, StopIteration, StopAsyncIteration)):  # type: ignore[arg-type]
        return _remote_class(kind)
    return RemoteException


def make_error(
    code: str, text: str, worker: str = "", function: str = "", cause: Error | None = None
) -> Error:
    kind = _class_of_remote(text) if code == "remote_exception" else _CLASSES[code]
    error = _blank(kind)
    error.args = (text,)
    error.worker, error.function, error.cause = worker, function, cause
    return error


def describe_exception(error: BaseException) -> tuple[str, int | None, str, str]:
    """The text for the caller and, for one of the library's errors, its code, worker and function."""
    kind = type(error)
    if kind.__module__ == "rollcall.remote":  # It passes through this worker, and keeps its class.
        kind = kind.__bases__[1]
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    try:
        message = str(error)
    except Exception:  # noqa: BLE001
        message = "(it has no text)"
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]} [...] {message[-_LONGEST_MESSAGE // 2 :]}"
    frames = traceback.extract_tb(error.__traceback__)
    own_folder = __file__.rpartition("/")[0]
    lines = "".join(
        traceback.format_list([frame for frame in frames if not frame.filename.startswith(own_folder)])
    )
    if len(lines) > _LONGEST_TRACEBACK:
        lines = "  [...]" + lines[-_LONGEST_TRACEBACK:]
    text = f"{name}: {message}{_TRACEBACK}{lines.rstrip()}".encode(errors="backslashreplace").decode()
    if isinstance(error, Error):
        return text, list(ErrorCode).index(error.code), error.worker, error.function
    return text, None, "", ""
