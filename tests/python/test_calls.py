"""Calls between Python workers: values, errors, futures, streams, objects, collectives and stores."""

import collections
import concurrent.futures
import dataclasses
import enum
import gc
import os
import pickle
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import rollcall
from jobs import COMMAND, finish, job, start, until
from rollcall import rpc_async, rpc_sync

events = []


@dataclasses.dataclass(frozen=True)
class Sample:
    name: str
    parts: list


Pair = collections.namedtuple("Pair", "left right")


class Mood(enum.Enum):
    calm = "calm"


class Opaque:
    def __reduce__(self):
        return events.append, ("unpickled",)


class Custom(Exception):
    pass


@rollcall.register
def echo(value=None):
    return value


@rollcall.register(name="plus")
def add(a: int, b: int = 10, *, times: int = 1) -> int:
    return (a + b) * times


@rollcall.register
def fail(name):
    raise {
        "value": ValueError("bad"),
        "key": KeyError("k"),
        "file": FileNotFoundError(2, "no", "/absent"),
        "custom": Custom("mine"),
        "stop": StopIteration(),
        "exit": SystemExit(3),
    }[name]


@rollcall.register
def forward(to, name, *args):
    return rpc_sync(to, name, args)


@rollcall.register
def forward_later(to, name, *args):
    return rpc_async(to, name, args)


@rollcall.register
def wait_until_cancelled():
    call = rollcall.this_call()
    until(call.cancelled)
    events.append((call.caller().name, call.deadline() is not None))


@rollcall.register
def read_events():
    return events


@rollcall.register
def count(limit, failing=False):
    try:
        yield from range(limit)
        if failing:
            raise ValueError("dry")
    finally:
        events.append("closed")


@rollcall.register
class Totals:
    def __init__(self, start=0):
        self.values = np.full(100_000, start)

    def increase(self, by):
        self.values += by
        return self.values

    def __del__(self):
        events.append("destroyed")


@rollcall.register
def increase_through(references):
    return references["tally"][0].rpc_sync().increase(1)[0]


def assert_same(sent, received):
    assert type(received) is type(sent)
    if isinstance(sent, np.ndarray):
        assert (
            received.dtype == sent.dtype.newbyteorder("=")
            and received.shape == sent.shape
            and (received == sent).all()
        )
    else:
        assert repr(received) == repr(sent)


def check_values():
    plain = [
        None,
        True,
        0,
        -(2**63),
        2**64 - 1,
        -(7**90),
        1.5,
        float("nan"),
        2j,
        "",
        "é\udcff",
        b"\0" * 70_000,
        bytearray(b"x"),
    ]
    nested = [
        (),
        [[]],
        {1: {"a": (2,)}},
        {(1, 2)},
        frozenset([frozenset([1])]),
        collections.deque([1], 3),
        Path("/a"),
    ]
    named = [
        collections.OrderedDict(b=1, a=2),
        Sample("s", [Pair(1, Mood.calm)]),
        np.float32(2),
        np.bool_(True),
    ]
    grid = np.arange(200_000).reshape(400, 500)
    arrays = [grid.astype(code) for code in "?bhilBHILfdFD"]
    arrays += [
        np.ones(3, "e"),
        grid.T,
        grid[::-2, 1::3],
        grid.astype(">i4"),
        np.zeros((0, 3)),
        np.array(5),
        np.broadcast_to(1.0, (2, 2)),
    ]
    for value in plain + nested + named + arrays:
        assert_same(value, rpc_sync(1, echo, (value,)))
        assert_same(value, rpc_async(1, "echo", kwargs={"value": [value]}).wait()[0])
        assert_same(value, rpc_sync(0, echo, (value,)))


@job()
def test_values_come_back_as_the_same_kind():
    check_values()
    assert rollcall.transport_to(1) == "shm"


@job(transport="tcp")
def test_values_come_back_over_tcp():
    check_values()


@job()
def test_tensors_come_back_as_tensors():
    import torch

    grid = torch.arange(60_000.0).reshape(200, 300)
    kinds = [torch.bfloat16, torch.float16, torch.bool, torch.int8, torch.complex64]
    for sent in [
        grid.t(),
        grid[3],
        grid.sum(),
        grid[:0],
        grid.clone().requires_grad_() * 2,
        torch.nn.Parameter(grid),
        *map(grid.to, kinds),
    ]:
        received = rpc_sync(1, echo, (sent,))
        assert (
            type(received) is type(sent)
            and received.requires_grad == sent.requires_grad
            and torch.equal(received, sent)
        )
    weights = rpc_sync(1, echo, (torch.nn.Linear(2, 2).state_dict(),))
    torch.nn.Linear(2, 2).load_state_dict(weights)
    assert weights._metadata == {"": {"version": 1}}
    rollcall.group([0]).all_reduce(torch.nn.Parameter(grid))
    with pytest.raises(TypeError, match=r"argument 1 of 'echo'.*on meta.*\.cpu\(\)"):
        rpc_sync(1, echo, (torch.ones(1, device="meta"),))
    assert rollcall.shared_array((2, 3), torch.bfloat16).dtype == torch.bfloat16


@job()
def test_arrays_are_copied_only_where_they_could_change():
    gradient = np.ones(4_000_000, np.float32)
    future = rpc_async(1, echo, (gradient,))
    gradient[:] = 0
    received = future.wait()
    assert (
        received.all()
        and not received.flags.owndata
        and received.flags.writeable
        and future.wait() is received
    )

    tally = rollcall.remote(1, Totals)
    results = rollcall.wait_all([tally.rpc_async(Totals.increase, (1,)) for _ in range(20)])
    assert [(result.min(), result.max()) for result in results] == [(n, n) for n in range(1, 21)]

    shared = rollcall.shared_array((1000, 1000), np.float32)
    shared[:] = 7
    assert rpc_async(1, "where", (shared[10:],)).wait() == (7, True)
    assert rpc_async(1, "where", (shared.copy(),)).wait() == (7, False)


@rollcall.register
def where(array):
    """The array's last element, and whether it lies in a mapped file."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(word, 16) for word in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return array.flat[-1], "memfd" in line


@job()
def test_what_cannot_be_sent_is_named():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="contains itself"):
        rpc_sync(1, echo, (endless,))
    for value in (Opaque(), np.array(["text"]), np.ma.array([1])):
        with pytest.raises(TypeError, match="argument 'value' of 'echo'.*allow_pickle"):
            rpc_async(1, echo, kwargs={"value": [value]})
    with pytest.raises(TypeError, match=r"args=\(x,\)"):
        rpc_sync(1, echo, "text")
    with pytest.raises(rollcall.UnknownFunction, match="'getpid' is not registered"):
        rpc_sync(1, os.getpid)
    with pytest.raises(rollcall.UnknownFunction, match="'worker1' .rank 1. has no function 'absent'"):
        rpc_async(1, "absent").wait()
    with pytest.raises(rollcall.UnknownWorker):
        rpc_async("nobody", "echo")
    with pytest.raises(TypeError, match="not as None"):
        rpc_sync(None, echo)
    with pytest.raises(rollcall.InvalidArgument, match="two different things"):
        rollcall.register(lambda: 0, name="echo")
    assert rpc_sync(rollcall.get_worker_info(1), add, (1,), {"times": 2}) == 22


def test_a_worker_without_allow_pickle_never_unpickles():
    script = """if True:
        import os, pytest, rollcall.compat.rpc, test_calls
        rollcall.init_rpc(allow_pickle=rollcall.launch_info().rank == 0)
        if rollcall.is_master():
            with pytest.raises(rollcall.RemoteException, match="has not passed allow_pickle"):
                rollcall.rpc_sync(1, "echo", (test_calls.Opaque(),))
            with pytest.raises(rollcall.UnknownFunction, match="allow_pickle"):
                rollcall.rpc_sync(1, os.getpid)
            # Tags that name anything but a dataclass, a named tuple or an enum build nothing.
            for tag in ("dataclass subprocess Popen", "enum builtins type", "namedtuple this s", "what"):
                rollcall._hooks.reduce = lambda value, may_pickle: (tag, {}, False)
                with pytest.raises(rollcall.RemoteException, match="cannot be received"):
                    rollcall.rpc_sync(1, "echo", (object(),))
            rollcall._hooks.reduce = lambda value, may_pickle: ("dataclass test_calls Note", {"extend": 1}, False)
            with pytest.raises(rollcall.RemoteException, match="'extend' is replaced"):
                rollcall.rpc_sync(1, "echo", (object(),))
            with pytest.raises(rollcall.RemoteException, match="has not joined through rollcall.compat"):
                rollcall.remote(1, "compat.RRef")
            assert rollcall.rpc_sync(1, "read_events") == []
            assert rollcall.rpc_sync(0, os.getpid) == os.getpid()
        rollcall.shutdown()
    """
    assert "Beautiful" not in finish(start(COMMAND, "run", "-n", 2, "--", sys.executable, "-c", script))


def test_settings_are_checked_before_joining(monkeypatch):
    monkeypatch.delenv("ROLLCALL_TOKEN", raising=False)
    with pytest.raises(rollcall.InvalidArgument, match="needs a token"):
        rollcall.init_rpc(allow_pickle=True)
    with pytest.raises(TypeError, match="no option 'colour'"):
        rollcall.init_rpc(colour=1)
    with pytest.raises(TypeError, match="peer_timeout"):
        rollcall.init_rpc(peer_timeout="long")
    with pytest.raises(rollcall.NotInitialized):
        rpc_sync(0, echo)


@job(3)
def test_a_remote_exception_keeps_its_class_and_traceback():
    with pytest.raises(ValueError, match=r"(?s)ValueError: bad.*Traceback.*test_calls.py.*in fail") as caught:
        rpc_sync(1, fail, ("value",))
    error = caught.value
    assert isinstance(error, rollcall.RemoteException) and (error.code, error.worker, error.function) == (
        "remote_exception",
        "worker1",
        "fail",
    )
    assert isinstance(pickle.loads(pickle.dumps(error)), ValueError)
    for name in (forward, forward_later):
        with pytest.raises(KeyError) as caught:
            rpc_sync(1, name, (2, "fail", "key"))
        assert (caught.value.worker, caught.value.cause.worker) == ("worker1", "worker2")
    with pytest.raises(FileNotFoundError, match="/absent"):
        rpc_sync(1, fail, ("file",))
    for name in ("custom", "stop", "exit"):
        with pytest.raises(rollcall.RemoteException) as caught:
            rpc_sync(1, fail, (name,))
        assert type(caught.value) is rollcall.RemoteException


@job()
def test_a_handler_sees_that_its_call_has_timed_out():
    rpc_sync(1, echo)
    with pytest.raises(rollcall.Timeout):
        rpc_sync(1, wait_until_cancelled, timeout=1)
    until(lambda: rpc_sync(1, read_events) == [("worker0", True)])


@job()
def test_futures_chain_and_fail():
    assert rpc_async(1, add, (1,)).then(lambda n: rpc_async(1, add, (n,))).then(str).wait() == "21"
    failed = rpc_async(1, fail, ("value",))
    assert failed.then(events.append).recover(lambda error: error.worker).wait() == "worker1" and not events
    with pytest.raises(Custom):
        rpc_async(1, echo).then(lambda _: rpc_async(1, echo).then(lambda _: fail("custom"))).wait()

    promise = rollcall.Promise()
    assert not promise.future().wait_for(0.01)
    assert rollcall.wait_any([promise.future(), failed]) == 1
    assert promise.set_value(events) and not promise.set_exception(Custom())
    assert promise.future().wait() is events
    with pytest.raises(rollcall.Cancelled):
        rollcall.Promise().future().wait()

    pool = concurrent.futures.ThreadPoolExecutor(1)
    rollcall.serve("in_pool", lambda: pool.submit(int, "7"))
    assert rpc_sync(0, "in_pool") == 7
    rollcall.unserve("in_pool")
    rollcall.serve("in_pool", lambda: (yield 8))
    assert list(rpc_sync(0, "in_pool")) == [8]
    rollcall.unserve("in_pool")
    rollcall.serve("in_pool", lambda: 9)
    with pytest.raises(rollcall.SignatureMismatch):
        rpc_async(0, "in_pool").wait()
    assert rpc_async(0, "in_pool").wait() == 9


@job()
def test_generators_are_streams():
    assert list(rpc_sync(1, count, (50_000,))) == list(range(50_000))
    items = []
    with pytest.raises(ValueError, match="dry"):
        items.extend(rpc_async(1, "count", (3, True)).wait())
    assert items == [0, 1, 2]
    endless = rpc_sync(1, count, (10**15,))
    assert next(endless) == 0
    del endless
    until(lambda: rpc_sync(1, read_events) == ["closed"] * 3)


@rollcall.register
@dataclasses.dataclass
class Note:
    text: str

    def extend(self, more: str) -> None:
        self.text += more


@job(3)
def test_objects_live_as_long_as_their_references():
    tally = rollcall.remote(1, Totals, kwargs={"start": 5})
    assert tally.owner().rank == 1 and rpc_sync(2, increase_through, ({"tally": [tally]},)) == 6
    with pytest.raises(rollcall.UnknownFunction, match="Totals.absent"):
        tally.rpc_sync("absent")
    returned = rpc_sync(2, echo, (tally,))
    del tally
    gc.collect()
    assert returned.rpc_async().increase(by=1).wait()[0] == 7 and rpc_sync(1, read_events) == []
    del returned
    until(lambda: rpc_sync(1, read_events) == ["destroyed"])
    note = rollcall.remote(2, "Note", ("a",))
    note.rpc_async(Note.extend, ("b",))
    assert note.to_here() == Note("ab")


@job(3, everywhere=True)
def test_collectives():
    rank = rollcall.rank()
    assert rollcall.all_gather({"rank": rank}) == [{"rank": n} for n in range(3)]
    assert rollcall.broadcast(Sample("s", [rank]), 1) == Sample("s", [1])
    for size in (3, 300_000):
        array = np.full(size, rank + 1.0)
        rollcall.all_reduce(array)
        future = rollcall.regroup("g").all_reduce_async(array, "mean")
        assert future.wait() is None and (array == 6).all()
    array[:] = rank
    rollcall.broadcast_into(array, 2)
    assert (array == 2).all()
    with pytest.raises(TypeError, match="contiguous"):
        rollcall.all_reduce(array[::2])
    assert rollcall.wait_all(rollcall.rpc_all(add, (rank,))) == [rank + 10] * 3
    rollcall.barrier()
    stats = rollcall.stats()
    assert stats.state == rollcall.WorkerState.running and stats.worker == rollcall.get_current_worker_info()
    assert [function.calls for function in stats.functions if function.name == "plus"] == [3]


def test_stores():
    master = rollcall.TcpStore("127.0.0.1:0", is_master=True, token="t")
    store = rollcall.PrefixStore("p", rollcall.TcpStore(master.endpoint(), token="t"))
    store.set("k", b"\xff")
    store.append("k", "a")
    assert master.get("p/k") == b"\xffa" and store.add("n", 2) == 2 and store.list_keys() == ["k", "n"]
    assert (
        store.compare_set("n", "1", "3") == (False, b"2") and store.delete_key("n") and not store.check(["n"])
    )
    with pytest.raises(rollcall.Timeout, match="absent"):
        store.get("absent", timeout=0.01)
    with pytest.raises(rollcall.Unauthenticated):
        rollcall.TcpStore(master.endpoint())
    rollcall.store_barrier(rollcall.MemoryStore(), "b", 0, 1, 5)


def test_an_elastic_job_replaces_a_worker():
    script = """if True:
        import os, queue, rollcall
        rollcall.register(lambda: os._exit(1), name="die")
        rollcall.register(rollcall.incarnation, name="incarnation")
        rollcall.init_rpc()
        if rollcall.is_master():
            news = queue.Queue()
            rollcall.on_worker_lost(lambda worker: news.put(worker.name))
            rollcall.on_worker_joined(lambda worker, incarnation: news.put(incarnation))
            try:
                rollcall.rpc_sync(1, "die")
            except rollcall.WorkerLost as error:
                rollcall.wait_for_worker(error.worker)
            print("seen", news.get(), news.get(), rollcall.rpc_sync(1, "incarnation"))
        rollcall.shutdown()
    """
    assert "seen worker1 1 1" in finish(
        start(COMMAND, "run", "--elastic", "-n", 2, "--", sys.executable, "-c", script)
    )


@rollcall.register
def allocated_blocks():
    gc.collect()
    return sys.getallocatedblocks()


@job()
def test_no_reference_is_leaked():
    array = np.ones(20_000)

    def use_everything():
        rpc_sync(1, echo, ([array, Sample("s", [2**70, b"b"]), {"k": {1.5}}],))
        rpc_async(1, echo, (array,)).then(len).wait()
        list(rpc_sync(1, count, (2,)))
        rollcall.remote(1, Note, ("a",)).to_here()
        rollcall.group([0]).all_reduce(array)
        for future in (rpc_async(1, fail, ("value",)), rpc_async(1, echo).then(lambda _: fail("key"))):
            with pytest.raises((ValueError, KeyError)):
                future.wait()  # The traceback now holds this frame, which holds the future.

    def measure_after(rounds):
        for _ in range(rounds):
            use_everything()
        return np.array([allocated_blocks(), rpc_sync(1, allocated_blocks)])

    before = measure_after(200)
    assert (measure_after(1500) - before < 750).all()
    watched = weakref.ref(array)
    array = None
    gc.collect()
    assert watched() is None
