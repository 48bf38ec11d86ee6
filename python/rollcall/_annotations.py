"""What a function's annotations mean to a caller in C++: its signature, and how to convert what arrives."""

import collections.abc
import dataclasses
import enum
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from . import _core
from ._streams import Stream
from ._values import Travels


@dataclasses.dataclass(frozen=True)
class _Named:
    text: str


i8 = Annotated[int, _Named("i8")]
i16 = Annotated[int, _Named("i16")]
i32 = Annotated[int, _Named("i32")]
i64 = Annotated[int, _Named("i64")]
u8 = Annotated[int, _Named("u8")]
u16 = Annotated[int, _Named("u16")]
u32 = Annotated[int, _Named("u32")]
u64 = Annotated[int, _Named("u64")]
f16 = Annotated[float, _Named("f16")]
bf16 = Annotated[float, _Named("bf16")]
f32 = Annotated[float, _Named("f32")]
f64 = Annotated[float, _Named("f64")]
c64 = Annotated[complex, _Named("complex<f32>")]
c128 = Annotated[complex, _Named("complex<f64>")]
char = Annotated[str, _Named("char")]

_PLAIN = {
    None: "void",
    type(None): "void",
    bool: "bool",
    int: "i64",
    float: "f64",
    complex: "complex<f64>",
    str: "str",
    bytes: "list<u8>",
}
_STREAMS = (
    Stream,
    collections.abc.Iterator,
    collections.abc.Generator,
    collections.abc.AsyncIterator,
    collections.abc.AsyncGenerator,
)

class_names: dict[type, str] = {}
"""The names under which classes are registered."""


class NoSignature(Exception):
    """An annotation is missing, or C++ has nothing like it."""


class WireType(NamedTuple):
    text: str

    convert: Callable[[Any], Any] | None = None
    """Makes the annotated kind of value of one that has arrived. It passes on values of any other type."""

    def apply(self, value: Any) -> Any:
        return self.convert(value) if self.convert else value


def _for_kinds(kinds: Any, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: convert(value) if isinstance(value, kinds) else value


def _collection(name: str, kind: type, item: WireType) -> WireType:
    text = f"{name}<{item.text}>"
    if kind in (list, set) and not item.convert and item.text not in ("u8", "char"):
        return WireType(text)
    arrives_as = (set, frozenset) if name == "set" else (list, tuple, bytes)
    if item.text == "char" and name == "list":
        return WireType(
            text,
            _for_kinds(
                bytes, lambda data: kind(bytes([byte]).decode(errors="surrogateescape") for byte in data)
            ),
        )
    return WireType(text, _for_kinds(arrives_as, lambda items: kind(map(item.apply, items))))


def _dataclass(kind: type, enclosing: list[type], known: dict[type, WireType]) -> WireType:
    if kind in enclosing:
        return WireType(f"^{len(enclosing) - enclosing.index(kind)}", lambda value: known[kind].apply(value))
    hints = typing.get_type_hints(kind, include_extras=True)
    fields = {
        field.name: _wire_type(hints[field.name], [*enclosing, kind], known)
        for field in dataclasses.fields(kind)
    }

    def convert(value: Any) -> Any:
        if isinstance(value, tuple) and len(value) == len(fields):  # As a key arrives.
            value = dict(zip(fields, value))
        if not isinstance(value, dict) or value.keys() != fields.keys():
            return value
        made: Any = object.__new__(kind)
        for name, field in fields.items():
            object.__setattr__(made, name, field.apply(value[name]))
        return made

    known[kind] = WireType(
        "{" + ",".join(f"{name}:{field.text}" for name, field in fields.items()) + "}", convert
    )
    return known[kind]


def _union(alternatives: list[WireType]) -> WireType:
    def convert(value: Any) -> Any:
        converted = (alternative.apply(value) for alternative in alternatives)
        return next((result for result in converted if result is not value), value)

    texts = [alternative.text for alternative in alternatives if alternative.text != "void"]
    text = texts[0] if len(texts) == 1 else f"variant<{','.join(texts)}>"
    return WireType(f"optional<{text}>" if len(texts) < len(alternatives) else text, convert)


def _class(kind: type, enclosing: list[type], known: dict[type, WireType]) -> WireType:
    numpy: Any = sys.modules.get("numpy")
    torch: Any = sys.modules.get("torch")
    if dataclasses.is_dataclass(kind):
        return _dataclass(kind, enclosing, known)
    if issubclass(kind, enum.IntEnum):
        return WireType("enum<i32>", _for_kinds(int, kind))
    if kind is bytearray:
        return WireType("list<u8>", _for_kinds(bytes, bytearray))
    if numpy and kind is numpy.ndarray:
        return WireType("tensor")
    if torch and kind is torch.Tensor:
        return WireType(
            "tensor", lambda value: torch.from_dlpack(value) if hasattr(value, "__dlpack__") else value
        )
    raise NoSignature(kind)


def _wire_type(annotation: Any, enclosing: list[type], known: dict[type, WireType]) -> WireType:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)

    def part(index: int) -> WireType:
        if index >= len(arguments):
            raise NoSignature(annotation)
        return _wire_type(arguments[index], enclosing, known)

    if origin is Annotated:
        names = [note.text for note in arguments[1:] if isinstance(note, _Named)]
        return WireType(names[0]) if names else part(0)
    if origin in (typing.Union, types.UnionType):
        return _union([part(index) for index in range(len(arguments))])
    if origin in (list, collections.abc.Sequence):
        return _collection("list", list, part(0))
    if origin in (set, frozenset):
        return _collection("set", origin, part(0))
    if origin is tuple and arguments[1:] == (...,):
        return _collection("list", tuple, part(0))
    if origin is tuple:
        parts = [part(index) for index in range(len(arguments))]
        convert = _for_kinds(
            tuple,
            lambda items: tuple(map(WireType.apply, parts, items)) if len(items) == len(parts) else items,
        )
        return WireType(f"tuple<{','.join(each.text for each in parts)}>", convert)
    if origin in (dict, collections.abc.Mapping):
        key, mapped = part(0), part(1)
        convert = _for_kinds(dict, lambda items: {key.apply(k): mapped.apply(v) for k, v in items.items()})
        return WireType(f"map<{key.text},{mapped.text}>", convert if key.convert or mapped.convert else None)
    if isinstance(origin, type) and issubclass(origin, Travels):
        return WireType(f"rref<{class_names.get(arguments[0]) or getattr(arguments[0], '__name__', '')}>")
    if aliased := getattr(origin or annotation, "__value__", None):  # A type alias, such as NumPy's NDArray.
        return _wire_type(aliased, enclosing, known)
    if annotation in _PLAIN:
        return WireType(_PLAIN[annotation])
    if isinstance(origin or annotation, type):
        return _class(origin or annotation, enclosing, known)
    raise NoSignature(annotation)


def wire_type(annotation: Any) -> WireType:
    """Raises NoSignature, or NameError for an annotation in quotes that names nothing."""
    return _wire_type(annotation, [], {})


def is_stream(annotation: Any) -> bool:
    if isinstance(annotation, str):  # Under `from __future__ import annotations`.
        return annotation.partition("[")[0].rpartition(".")[2] in [kind.__name__ for kind in _STREAMS]
    return (typing.get_origin(annotation) or annotation) in _STREAMS


def result_text(annotation: Any) -> str:
    arguments = typing.get_args(annotation)
    if arguments and is_stream(annotation):
        return f"stream<{wire_type(arguments[0]).text}>"
    if typing.get_origin(annotation) in (_core.Future, collections.abc.Awaitable):
        return wire_type(arguments[0]).text
    return wire_type(annotation).text
