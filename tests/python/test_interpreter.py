"""The package as one of many in an interpreter: signals, the GIL, asyncio, exit, fork and logging."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import rollcall
from jobs import CLEAN_PYTHON, ROOT, finish, job, run_script, start, until
from rollcall import rpc_async, rpc_sync

released = rollcall.Promise()
per_thread = threading.local()


@rollcall.register
def later():
    return released.future()


@rollcall.register
def release():
    released.set_value(7)


@rollcall.register
def stalling():
    yield released.future().wait()


@rollcall.register
def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)
    return seconds


@rollcall.register
def calls_on_this_thread():
    per_thread.calls = getattr(per_thread, "calls", 0) + 1
    return per_thread.calls


def assert_ends_on_ctrl_c(wait):
    """Only the signal can end the wait, so there is no time to compare."""
    timer = threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        wait()
    timer.join()


@job(everywhere=True, elastic=True, window_bytes=20_000)
def test_every_wait_ends_on_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not rollcall.is_master():
        released.future().wait()
        rollcall.barrier()
        return
    future, stream = rpc_async(1, later), rpc_sync(1, stalling)
    store = rollcall.MemoryStore()
    for wait in (
        lambda: rpc_sync(1, later),
        future.wait,
        lambda: rollcall.wait_any([future]),
        lambda: rollcall.wait_all([future]),
        lambda: next(stream),
        lambda: rollcall.all_reduce(np.ones(3)),
        lambda: rollcall.regroup("g"),
        lambda: rollcall.wait_for_worker("evaluator"),
        lambda: store.get("absent"),
        rollcall.barrier,
    ):
        assert_ends_on_ctrl_c(wait)
    calls = []
    assert_ends_on_ctrl_c(lambda: calls.extend(rpc_async(1, later) for _ in range(100)))  # The window fills.
    for call in calls:
        call.cancel()
    rpc_sync(1, release)
    assert future.wait() == 7 and next(stream) == 7
    rollcall.barrier()  # This resumes the interrupted one.


@pytest.mark.parametrize("stuck_in", ["init_rpc", "shutdown"])
def test_ctrl_c_ends_a_process_that_waits_for_the_others(stuck_in):
    script = f"""
        import os, rollcall, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt_later():
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        if rollcall.launch_info().rank == 1:
            {"rollcall.init_rpc()" if stuck_in == "shutdown" else "pass"}
            signal.pause()
        {"rollcall.init_rpc()" if stuck_in == "shutdown" else ""}
        interrupt_later()
        rollcall.{stuck_in}()
    """
    assert "KeyboardInterrupt" in run_script(script, status=128 + signal.SIGINT)


@job(peer_timeout=2)
def test_a_handler_that_holds_the_gil_loses_nobody():
    assert rpc_sync(1, hold_the_gil, (5,)) == 5 and rollcall.is_alive(1)


@job()
def test_pool_threads_keep_their_python_state():
    assert max(rpc_sync(1, calls_on_this_thread) for _ in range(200)) > 10


arrivals = []


@rollcall.register
async def meet(count):
    """Ends only if that many run at once."""
    arrivals.append(rollcall.this_call().caller().rank)
    while len(arrivals) < count:
        await asyncio.sleep(0.001)
    return await rpc_async(0, "deadline_is_set")


@rollcall.register
def deadline_is_set():
    return rollcall.this_call().deadline() is not None


@rollcall.register
async def ticks(limit):
    for tick in range(limit):
        await asyncio.sleep(0)
        yield tick
    yield await released.future()


@rollcall.register
async def fail_later():
    raise KeyError("k")


@rollcall.register
async def grow():
    arrivals.append(0)
    return arrivals


@job()
def test_an_async_result_is_sent_as_it_was_returned():
    results = rollcall.wait_all([rpc_async(1, grow) for _ in range(200)])
    assert sorted(map(len, results)) == list(range(1, 201))


@job()
def test_asyncio():
    async def main():
        assert (
            await asyncio.gather(*(rpc_async(1, meet, (500,), timeout=100) for _ in range(500)))
            == [True] * 500
        )
        with pytest.raises(KeyError):
            await rpc_async(1, fail_later)
        call = rpc_async(1, later)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(call, 0.01)
        with pytest.raises(rollcall.Cancelled):
            call.wait()

        stream = await rpc_async(1, ticks, (2,))
        assert [await anext(stream), await anext(stream)] == [0, 1]
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        await rpc_async(1, release)
        assert [item async for item in stream] == [7]

        inbox = asyncio.Queue()
        rollcall.use_event_loop(asyncio.get_running_loop())
        rollcall.serve("put", inbox.put)
        rpc_async(0, "put", ("letter",))
        assert await inbox.get() == "letter"

    asyncio.run(main())


BUSY_UNTIL_EXIT = """
    import asyncio, os, random, rollcall, sys, threading, time
    @rollcall.register
    def spin():
        while True:
            time.sleep(0)
    @rollcall.register
    async def bounce(value):
        return value
    @rollcall.register
    def items():
        while True:
            yield [1]
    def keep_calling(call):
        while True:
            try:
                call()
            except rollcall.Error:
                time.sleep(0.001)
    rollcall.init_rpc()
    other = 1 - rollcall.rank()
    for call in (lambda: rollcall.rpc_sync(other, spin), rollcall.barrier, lambda: sum(map(len, rollcall.rpc_sync(other, items))),
                 lambda: rollcall.rpc_async(other, bounce, ([1],)).then(len).wait()):
        threading.Thread(target=keep_calling, args=(call,), daemon=True).start()
    time.sleep(random.Random(SEED + other).random() / 20)
"""


@pytest.mark.parametrize("python", [CLEAN_PYTHON, sys.executable], ids=["3.12", "latest"])
def test_the_interpreter_can_exit_at_any_moment(python):
    """Before 3.14, Python ends the threads that want the GIL, and from then on it parks them."""
    for seed in range(int(os.environ.get("ROLLCALL_EXIT_SEEDS", "3"))):
        output = run_script(BUSY_UNTIL_EXIT.replace("SEED", str(2 * seed)), python=python)
        assert "Fatal" not in output and "terminate called" not in output


def square_outside_the_job(number):
    with pytest.raises(rollcall.NotInitialized):
        rpc_sync(1, release)
    return number * number


@job()
def test_forked_children_work_beside_a_job():
    import torch

    pending = rpc_async(1, later)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(square_outside_the_job, range(4)) == [0, 1, 4, 9]
    for batch in torch.utils.data.DataLoader(
        range(8), batch_size=4, num_workers=2, multiprocessing_context="fork"
    ):
        assert len(batch) == 4 and rpc_sync(1, calls_on_this_thread) > 0
    rpc_sync(1, release)
    assert pending.wait() == 7


@job()
def test_logs_go_to_logging():
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("rollcall").addHandler(handler)
    rpc_async(1, fail_later)
    until(lambda: records)
    assert records[0].levelno == logging.WARNING and "KeyError" in records[0].getMessage()


def test_the_wheel_runs_without_anything_else():
    command = Path(CLEAN_PYTHON).with_name("rollcall")
    hello = ROOT / "examples/python/hello.py"
    assert "[0] 5\n" in finish(start(command, "run", "-n", 2, "--", CLEAN_PYTHON, hello, PYTHONPATH=""))
    assert hello.read_text().partition("import rollcall")[2] in (ROOT / "README.md").read_text()
    script = """
        import array, importlib.util, pathlib, rollcall
        assert not importlib.util.find_spec("numpy")
        rollcall.register(lambda value: value, name="echo")
        rollcall.init_rpc()
        assert memoryview(rollcall.rpc_sync(0, "echo", (array.array("d", [1, 2]),))).tolist() == [1, 2]
        mapped = [line for line in open("/proc/self/maps") if any(f"/lib{name}" in line for name in ("capnp", "kj", "spdlog", "fmt"))]
        assert mapped and all(str(pathlib.Path(rollcall.__file__).resolve().parent) in line for line in mapped), mapped
        rollcall.shutdown()
    """
    run_script(script, workers=1, python=CLEAN_PYTHON)
