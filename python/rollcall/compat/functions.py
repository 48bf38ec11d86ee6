"""As torch.distributed.rpc.functions."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def async_execution(function: F) -> F:
    """Says that the function returns a future of its result. rollcall sees that by itself."""
    return function
