"""Runs a test's body in the workers of a real job. `scripts/test python` installs the wheel that they import."""

import functools
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import rollcall

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
COMMAND = str(Path(sys.executable).with_name("rollcall"))
CLEAN_PYTHON = str(ROOT / "build-python/clean/bin/python")
PROGRAMS = ROOT / "build/bin"
TIME_LIMIT = 150


def start(*words, **variables):
    environment = {**os.environ, "PYTHONPATH": str(HERE), **variables}
    return subprocess.Popen(
        list(map(str, words)),
        env=environment,
        cwd="/",
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def finish(process, status=0):
    """Returns the output."""
    with process:
        try:
            output, _ = process.communicate(timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            process.terminate()
            raise AssertionError(f"it did not end:\n{process.communicate()[0]}") from None
    assert process.returncode == status, output
    return output


def run_script(script, workers=2, python=sys.executable, options=(), status=0, **variables):
    return finish(
        start(
            COMMAND, "run", "-n", workers, *options, "--", python, "-c", textwrap.dedent(script), **variables
        ),
        status,
    )


def job(workers=2, everywhere=False, cpp=False, **options):
    """Makes a test of a function, which rank 0 or every worker runs. With `cpp`, the last is sample_worker."""

    def make_test(body):
        def work():
            rollcall.init_rpc(**options)
            if everywhere or rollcall.is_master():
                body()
                print("the body has ended")
            rollcall.shutdown()

        @functools.wraps(body)
        def test():
            script = f"import {body.__module__} as module; module.{body.__name__}.work()"
            peer = [":", "-n", 1, "--", PROGRAMS / "sample_worker"] if cpp else []
            output = finish(
                start(
                    COMMAND,
                    "run",
                    "--multi-prog",
                    "-n",
                    workers - cpp,
                    "--",
                    sys.executable,
                    "-c",
                    script,
                    *peer,
                )
            )
            assert "the body has ended" in output

        test.work = work
        return test

    return make_test


def until(condition):
    """For what sends no event. The job's time limit ends it."""
    while not condition():
        time.sleep(0.005)
