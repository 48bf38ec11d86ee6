"""Collectives."""

import enum
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from . import _core
from ._calls import Callee, Keywords, Seconds
from ._errors import InvalidArgument

T = TypeVar("T")


class ReduceOp(str, enum.Enum):
    """How all_reduce() combines. Each member equals its name."""

    sum = "sum"
    product = "product"
    min = "min"
    max = "max"
    mean = "mean"


_POSITIONS = {op.value: position for position, op in enumerate(ReduceOp)}


def _position_of(op: str) -> int:
    if op not in _POSITIONS:
        raise InvalidArgument(f"{op!r} is not one of {', '.join(_POSITIONS)}")
    return _POSITIONS[op]


def _elements_of(array: Any) -> Any:
    torch = sys.modules.get("torch")
    return array.detach().__dlpack__() if torch and isinstance(array, torch.Tensor) else array


class Group:
    """Some of a job's workers. Every member must call the same collectives in the same order.

    A collective blocks until all have called it, and raises WorkerLost if one is lost. A root is a rank in the job.
    """

    def __init__(self, members: _core.Group) -> None:
        self._members = members

    def rank(self) -> int:
        """This worker's position among the members, or -1."""
        return self._members.rank()

    def ranks(self) -> list[int]:
        """The members' ranks in the job, ascending."""
        return self._members.ranks()

    def size(self) -> int:
        return len(self.ranks())

    def barrier(self) -> None:
        self._members.barrier()

    def broadcast(self, value: T, root: int) -> T:
        """The value that the root passed."""
        return self._members.broadcast(value, root)

    def all_gather(self, value: T) -> list[T]:
        """Every member's value, in rank order."""
        return self._members.gather(value, False)

    def local_host_gather(self, value: T) -> list[T]:
        """The same among the members on this host."""
        return self._members.gather(value, True)

    def broadcast_into(self, array: Any, root: int) -> None:
        """Overwrites a contiguous array or tensor with the root's."""
        self._members.broadcast_into(_elements_of(array), root)

    def all_reduce(self, array: Any, op: str = ReduceOp.sum) -> None:
        """Combines the members' contiguous arrays or tensors, in place. Every member gets the same bits."""
        self._members.all_reduce(_elements_of(array), _position_of(op))

    def all_reduce_async(self, array: Any, op: str = ReduceOp.sum) -> _core.Future[None]:
        """The same without blocking. Leave the array alone until the future is complete."""
        return self._members.all_reduce_async(_elements_of(array), _position_of(op))

    def rpc_all(
        self, fn: Callee, args: Sequence[Any] = (), kwargs: Keywords = None, timeout: Seconds = None
    ) -> list[_core.Future[Any]]:
        """rpc_async() to whoever has each member's rank now. It is no collective: only the caller calls it."""
        return [_core.rpc_async(rank, fn, args, kwargs, timeout) for rank in self.ranks()]


def world() -> Group:
    """The group of the workers that started the job."""
    return Group(_core.world())


def group(ranks: Iterable[int]) -> Group:
    """The processes that have these ranks now. It involves no other worker."""
    return Group(_core.group(list(ranks)))


def regroup(name: str, min_size: int = 1) -> Group:
    """Forms a new group of the living workers that call it with this name. So collectives outlive losses."""
    return Group(_core.regroup(name, min_size))


def broadcast(value: T, root: int) -> T:
    """world().broadcast()."""
    return world().broadcast(value, root)


def all_gather(value: T) -> list[T]:
    """world().all_gather()."""
    return world().all_gather(value)


def local_host_gather(value: T) -> list[T]:
    """world().local_host_gather()."""
    return world().local_host_gather(value)


def broadcast_into(array: Any, root: int) -> None:
    """world().broadcast_into()."""
    world().broadcast_into(array, root)


def all_reduce(array: Any, op: str = ReduceOp.sum) -> None:
    """world().all_reduce()."""
    world().all_reduce(array, op)


def all_reduce_async(array: Any, op: str = ReduceOp.sum) -> _core.Future[None]:
    """world().all_reduce_async()."""
    return world().all_reduce_async(array, op)


def rpc_all(
    fn: Callee, args: Sequence[Any] = (), kwargs: Keywords = None, timeout: Seconds = None
) -> list[_core.Future[Any]]:
    """world().rpc_all()."""
    return world().rpc_all(fn, args, kwargs, timeout)
