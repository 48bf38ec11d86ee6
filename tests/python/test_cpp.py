"""Python and C++ in one job. The C++ worker is tests/dynamic/sample_worker.cpp."""

import dataclasses
import enum
import random
import sys
from collections.abc import Iterator

import numpy as np
import pytest
import rollcall
from jobs import COMMAND, PROGRAMS, ROOT, finish, job, start
from rollcall import bf16, c64, char, f16, f32, i8, i16, i32, rpc_sync, u8, u16, u32, u64

SEEDS = range(200)


@dataclasses.dataclass(frozen=True)
class Point:
    x: i32
    y: f32


@dataclasses.dataclass
class Tree:
    label: str
    children: "list[Tree]"


class Side(enum.IntEnum):
    left = 0
    right = 1


Numbers = tuple[bool, char, i8, i16, i32, int, u8, u16, u32, u64, f16, bf16, f32, float, c64, complex, Side]
Containers = tuple[
    str,
    bytes,
    list[f32],
    list[f16],
    list[list[i16]],
    set[Point],
    dict[str, Point | None],
    int | str | Point,
    Tree,
]


@rollcall.register
def echo_numbers(value: Numbers) -> Numbers:
    assert type(value[-1]) is Side
    return value


@rollcall.register
def echo_containers(value: Containers) -> Containers:
    assert all(type(point) is Point for point in value[5]) and type(value[7]) in (int, str, Point)
    assert all(type(child) is Tree for child in value[8].children)
    return value


@rollcall.register
def echo_tensor(value: np.ndarray) -> np.ndarray:
    return value


@rollcall.register
def squares(limit: int) -> Iterator[int]:
    for number in range(limit):
        yield number * number


@rollcall.register
class Tally:
    def __init__(self, start: i32):
        self.total = start

    def increase(self, by: i32) -> i32:
        self.total += by
        return self.total


def split(text):
    depth, pieces = 0, [""]
    for letter in text:
        depth += (letter in "<{") - (letter in ">}")
        if letter == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += letter
    return pieces


def random_value(text, rng, structs=(), is_key=False):
    """A value of the type that the text spells, in the form in which it comes back from C++."""
    name, _, inside = text.removesuffix(">").partition("<")
    parts = split(inside)
    length = rng.randrange(4) if len(structs) < 4 else 0

    def of(part, key=False):
        return random_value(part, rng, structs, is_key or key)

    if text[0] == "^":
        return random_value(structs[-int(text[1:])], rng, structs)
    if text[0] == "{":
        fields = {
            field: random_value(kind, rng, (*structs, text))
            for field, _, kind in (word.partition(":") for word in split(text[1:-1]))
        }
        return tuple(fields.values()) if is_key else fields
    if name[0] in "iu" and name[1:].isdigit():
        lowest = -(2 ** (int(name[1:]) - 1)) if name[0] == "i" else 0
        highest = lowest + 2 ** int(name[1:]) - 1
        return rng.choice([lowest, highest, rng.randint(lowest, highest)])
    makers = {
        "void": lambda: None,
        "bool": lambda: rng.random() < 0.5,
        "char": lambda: rng.randbytes(1).decode(errors="surrogateescape"),
        "str": lambda: rng.randbytes(5 * length).decode(errors="surrogateescape"),
        "enum": lambda: rng.randrange(2),
        "f64": lambda: rng.choice([rng.gauss(0, 1e100), float("inf")]),
        "complex": lambda: complex(of(parts[0]), of(parts[0])),
        "duration": lambda: of(parts[0]),
        "time": lambda: of(parts[1]),
        "list": lambda: rng.randbytes(length) if inside == "u8" else [of(inside) for _ in range(length)],
        "array": lambda: [of(parts[0]) for _ in range(int(parts[1]))],
        "set": lambda: {of(inside, True) for _ in range(length)},
        "map": lambda: {of(parts[0], True): of(parts[1]) for _ in range(length)},
        "optional": lambda: of(inside) if length else None,
        "variant": lambda: of(rng.choice(parts)),
        "tuple": lambda: tuple(map(of, parts)),
    }
    if name in makers:
        return makers[name]()
    assert name in ("f16", "bf16", "f32", "f80", "f128"), text
    return rng.randint(-127, 127) / 8  # Every kind of float holds these exactly.


@job(cpp=True)
def test_every_type_goes_to_cpp_and_python_and_back():
    signatures = {
        name: text
        for name, text in rollcall.functions(1)
        if name.startswith(("echo_", "relay_")) and "tensor" not in name
    }
    assert len(signatures) == 6
    for seed in SEEDS:
        for name, signature in signatures.items():
            value = random_value(signature.partition(")->")[2], random.Random(seed))
            assert rpc_sync(1, name, (value,)) == value, (seed, name)


@job(cpp=True)
def test_tensors_of_every_dtype_and_shape_go_there_and_back():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        sent = (100 * rng.random(rng.integers(0, 30, rng.integers(4)))) if seed else np.arange(1e6) % 100
        sent = np.asarray(sent).astype("?bhilBHILefdFD"[seed % 14]).T
        received = rpc_sync(1, "relay_tensor", (sent,))
        assert received.dtype == sent.dtype and received.shape == sent.shape and (received == sent).all(), (
            seed
        )


@job(cpp=True)
def test_values_convert_or_name_their_argument():
    for numbers in ([1, 2.5], (1, 2.5), np.array([1, 2.5], np.float32), np.array([1, 0, 2.5])[::2]):
        assert rpc_sync(1, "sum", (numbers,)) == 3.5
    assert rpc_sync(1, "add", (np.int64(2), True)) == 3
    containers = (
        "",
        b"",
        [],
        [],
        np.ones((2, 1), int),
        [Point(1, 2)],
        {"k": {"y": 1, "x": 2}},
        Point(3, 4),
        Tree("t", []),
    )
    assert rpc_sync(1, "echo_containers", (containers,))[4:8] == (
        [[1], [1]],
        {(1, 2)},
        {"k": {"x": 2, "y": 1}},
        {"x": 3, "y": 4},
    )
    for args, kind, text in [
        ((1, "2"), TypeError, "argument 2 of 'add': a string does not fit i32"),
        ((2**31, 1), OverflowError, "argument 1 of 'add': 2147483648 is out of the range of i32"),
        ((2**99, 1), OverflowError, "argument 1"),
        ((1.5, 1), TypeError, "a float does not fit"),
        ((1, object()), TypeError, "argument 2 of 'add': a value of the type object"),
        ((1,), TypeError, "takes 2 arguments, not 1"),
    ]:
        with pytest.raises(kind, match=text):
            rollcall.rpc_async(1, "add", args)
    with pytest.raises(TypeError, match="no keyword arguments"):
        rpc_sync(1, "add", (1,), {"b": 2})
    with pytest.raises(rollcall.RemoteException, match="not today"):
        rpc_sync(1, "refuse")


@job(cpp=True)
def test_streams_and_objects_work_both_ways():
    assert list(rpc_sync(1, "count", (3,))) == ["0", "1", "2"]
    for owner in (0, 1):
        tally = rollcall.remote(owner, "Tally", (1,))
        assert tally.rpc_sync("increase", (2,)) == 3 and rpc_sync(1, "increase_through", (tally,)) == 103
    assert rpc_sync(1, "use_python") == 7 + 14


def test_the_command_calls_python_functions():
    script = "import rollcall, signal; rollcall.register(lambda *words: {'n': len(words)}, name='count'); rollcall.init_rpc(); print('ready', flush=True); signal.pause()"
    run = start(COMMAND, "run", "-n", 1, "--", sys.executable, "-c", script)
    try:
        master = run.stdout.readline().split()[-1]
        assert "ready" in run.stdout.readline()
        assert finish(start(COMMAND, "call", "--master", master, 0, "count", "[1]", "null")) == '{"n":2}\n'
    finally:
        run.terminate()
        finish(run, 143)


def test_trainers_reach_86_percent_though_one_is_killed():
    trainers = [sys.executable, ROOT / "examples/python/train.py", "--crash-at", 500]
    output = finish(
        start(
            COMMAND,
            "run",
            "--elastic",
            "--multi-prog",
            "-n",
            2,
            "--",
            PROGRAMS / "tensor_server",
            ":",
            "-n",
            2,
            "--",
            *trainers,
        )
    )
    print(output)
    accuracies = [
        float(line.split()[-1].rstrip("%")) for line in output.splitlines() if "test accuracy" in line
    ]
    assert "killed by SIGKILL; restarting it" in output and len(accuracies) == 2 and min(accuracies) >= 86
