"""Values that the extension module cannot convert by itself.

Each travels as a simpler value, under a tag that says how to rebuild it. Unless pickling is allowed, a tag can
only name a dataclass, named tuple or enum that the receiver has imported already.
"""

import collections
import dataclasses
import enum
import functools
import importlib
import io
import json
import pathlib
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from . import _core

Reduced = tuple[str, Any, bool]
"""The tag, the simpler value, and whether that is an array."""


class _Pickling:
    allowed = False  # Only init_rpc() sets it.


pickling = _Pickling()


class Travels:
    """The base of the classes that wrap a reference to a remote object."""

    _reference: _core.Reference


_SIMPLER: dict[type, tuple[str, Callable[[Any], Any]]] = {
    bytearray: ("bytearray", bytes),
    frozenset: ("frozenset", set),
    collections.OrderedDict: ("OrderedDict", dict),
    collections.Counter: ("Counter", dict),
    pathlib.PosixPath: ("Path", str),
}
_REBUILDERS = {tag: kind for kind, (tag, _) in _SIMPLER.items()}

_DTYPES = {
    "bool": "boolean",
    "bfloat16": "bf16",
    "complex64": "c64",
    "complex128": "c128",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
}


@functools.cache
def _optional_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _reduce_numpy(value: Any, numpy: Any) -> Reduced | None:
    is_scalar = isinstance(value, numpy.generic)
    if not is_scalar and type(value) not in (numpy.ndarray, numpy.memmap):
        return None
    if value.dtype.char not in "?bhilqBHILQefdFD":
        return None
    array = numpy.asarray(value)
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return "numpy.scalar" if is_scalar else "", array, True


def _reduce_torch(value: Any, torch: Any) -> Reduced | None:
    if type(value) is torch.Size:
        return "torch.Size", tuple(value), False
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    if value.device.type != "cpu":
        raise TypeError(f"a tensor on {value.device} cannot be sent; call its .cpu() first")
    if value.layout != torch.strided or value.is_quantized or value.is_nested:
        return None
    tag = "torch.Tensor" if type(value) is torch.Tensor else "torch.Parameter"
    return (
        tag + (" requires_grad" if value.requires_grad else ""),
        torch.to_dlpack(value.detach().resolve_conj().resolve_neg()),
        True,
    )


def _reduce_named_class(value: Any) -> Reduced | None:
    kind = type(value)
    place = f"{kind.__module__} {kind.__qualname__}"
    if isinstance(value, enum.Enum):
        return f"enum {place}", value.value, False
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return f"namedtuple {place}", tuple(value), False
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        return (
            f"dataclass {place}",
            {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {}),
            False,
        )
    return None


class _Pickler(pickle.Pickler):
    """References stay outside the pickle, since the library must see them to keep their objects alive."""

    references: list[Travels]

    def persistent_id(self, part: Any) -> int | None:
        if not isinstance(part, Travels):
            return None
        self.references.append(part)
        return len(self.references) - 1


class _Unpickler(pickle.Unpickler):
    references: list[Travels]

    def persistent_load(self, index: int) -> Travels:
        return self.references[index]


def _pickle(value: Any) -> Reduced:
    data = io.BytesIO()
    pickler = _Pickler(data, pickle.HIGHEST_PROTOCOL)
    pickler.references = []
    pickler.dump(value)
    return "pickle", (data.getvalue(), pickler.references), False


def reduce(value: Any, may_pickle: bool) -> Reduced:
    kind = type(value)
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    reduced = (numpy and _reduce_numpy(value, numpy)) or (torch and _reduce_torch(value, torch))
    if reduced := reduced or _reduce_named_class(value):
        return reduced
    if isinstance(value, Travels):
        return "", value._reference, False
    if kind is collections.OrderedDict and hasattr(
        value, "_metadata"
    ):  # PyTorch's versions of a state's layers.
        return f"state_dict {json.dumps(value._metadata)}", dict(value), False
    if kind in _SIMPLER:
        tag, simplify = _SIMPLER[kind]
        return tag, simplify(value), False
    if kind is collections.deque:
        return f"deque {value.maxlen}", list(value), False
    if kind.__module__ == "nanobind" or kind is memoryview:
        return "", value, True
    if may_pickle and pickling.allowed:
        return _pickle(value)
    # A subclass may hold more than its elements, as a masked array does.
    is_subclass = (numpy and isinstance(value, numpy.ndarray)) or (torch and isinstance(value, torch.Tensor))
    if (hasattr(value, "__dlpack__") and not is_subclass) or kind.__module__ == "array":
        return "", value, True
    what = f"{kind.__qualname__} of {value.dtype}" if is_subclass else kind.__qualname__
    advice = (
        "; use a dataclass, or pass allow_pickle=True to init_rpc" if may_pickle else " to a typed function"
    )
    raise TypeError(f"a value of the type {what} cannot be sent{advice}")


def find_class(module: str, name: str) -> Any:
    """The class, or None. It imports a module only where pickling is allowed."""
    module = "__main__" if module == "__mp_main__" else module  # As multiprocessing names it.
    found = sys.modules.get(module) or (_optional_module(module) if pickling.allowed else None)
    for part in name.split("."):
        # Asking a module in the usual way could make it load.
        namespace = (
            object.__getattribute__(found, "__dict__") if isinstance(found, (type, types.ModuleType)) else {}
        )
        found = namespace.get(part)
    return found if isinstance(found, type) else None


def _rebuild_dataclass(kind: type, attributes: dict[str, Any]) -> Any:
    """The sender chooses the class and its state, so none of the class's code may run on them unasked."""
    if hasattr(kind, "__del__") and not pickling.allowed:
        raise TypeError(
            f"the dataclass {kind.__qualname__} cannot be received without allow_pickle, as it has a __del__"
        )
    value: Any = object.__new__(kind)
    fields = {field.name for field in dataclasses.fields(kind)}
    for name, part in attributes.items():
        if name in fields:
            object.__setattr__(value, name, part)
        elif pickling.allowed or not callable(getattr(kind, name, None)):
            vars(value)[name] = part
        else:
            raise TypeError(f"a {kind.__qualname__} whose method {name!r} is replaced cannot be received")
    return value


def _rebuild_named_class(form: str, module: str, name: str, contents: Any) -> Any:
    kind = find_class(module, name)
    if kind is not None and form == "enum" and issubclass(kind, enum.Enum):
        return kind(contents)
    if kind is not None and form == "namedtuple" and issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, contents)
    if kind is not None and form == "dataclass" and dataclasses.is_dataclass(kind):
        return _rebuild_dataclass(kind, contents)
    raise TypeError(
        f"the {form} {module}.{name} cannot be received: it must be at the top level of a module that this worker has imported"
    )


def unpickle(data: bytes, references: list[Travels]) -> Any:
    """The only place where the package unpickles."""
    if not pickling.allowed:
        raise TypeError(
            "a pickled value cannot be received: this worker has not passed allow_pickle=True to init_rpc"
        )
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.references = references
    return unpickler.load()


def rebuild(tag: str, contents: Any) -> Any:
    match tag.split(" "):
        case [name] if name in _REBUILDERS:
            return _REBUILDERS[name](contents)
        case ["dataclass" | "namedtuple" | "enum" as form, module, name]:
            return _rebuild_named_class(form, module, name, contents)
        case ["state_dict", *words]:
            state: Any = collections.OrderedDict(contents)
            state._metadata = json.loads(" ".join(words), object_pairs_hook=collections.OrderedDict)
            return state
        case ["deque", limit]:
            return collections.deque(contents, None if limit == "None" else int(limit))
        case ["torch.Size"]:
            torch = _optional_module("torch")
            return torch.Size(contents) if torch else contents
        case ["pickle"]:
            return unpickle(*contents)
    raise TypeError(f"a value with the tag {tag!r} cannot be received")


def rebuild_array(tag: str, array: Any, is_bfloat16: bool) -> Any:
    """Wraps an array that has only DLPack and the buffer protocol, as far as this worker has the libraries."""
    if (tag.startswith("torch.") or is_bfloat16) and (torch := _optional_module("torch")):
        tensor, requires_grad = torch.from_dlpack(array), tag.endswith(" requires_grad")
        if tag.startswith("torch.Parameter"):
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_() if requires_grad else tensor
    if is_bfloat16 or not (numpy := _optional_module("numpy")):
        return array
    return numpy.asarray(array)[()] if tag == "numpy.scalar" else numpy.asarray(array)


def shared_array(shape: int | Sequence[int], dtype: Any = "float32") -> Any:
    """An array in shared memory, which reaches workers on this host without any copy.

    It is a torch.Tensor for one of PyTorch's dtypes, and otherwise NumPy's. It is not zero-filled. Never write
    to it again once it has been sent.
    """
    is_torch = str(dtype).startswith("torch.")
    numpy = None if is_torch or dtype == "bfloat16" else _optional_module("numpy")
    name = numpy.dtype(dtype).name if numpy else str(dtype).removeprefix("torch.")
    array = _core.shared_array([shape] if isinstance(shape, int) else list(shape), _DTYPES.get(name, name))
    return rebuild_array("torch.Tensor" if is_torch else "", array, name == "bfloat16")
