"""Measures rollcall beside its peers on loopback, in interleaved rounds, and checks every result.

A missed target is shown in the table; only a cell that fails makes the exit code non-zero.
"""

import argparse
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import chart
from plan import CORES, SYSTEMS, TARGETS, WORKLOADS, System, Workload
from results import FORMAT_VERSION, Results, as_text, judge_all, make_row

CELL_TIME_LIMIT = 120


class CellError(Exception):
    pass


def run_cell(command: list[str], workload: Workload) -> dict[str, float]:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=CELL_TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise CellError(f"it did not end within {CELL_TIME_LIMIT} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise CellError(f"exit code {process.returncode}\n{output.strip()}")
    figures = {}
    for metric in workload.metrics:
        values = re.findall(rf"\bmetric {metric.key} (\S+)", output)
        if not values:
            raise CellError(f"it printed no {metric.key}\n{output.strip()}")
        figures[metric.key] = metric.combine(map(float, values))
    return figures


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return f"{model[1] if model else platform.machine()}, {CORES} cores, Linux {platform.release()}"


def measure(workloads: list[Workload], systems: list[System], options: argparse.Namespace) -> Results:
    samples: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    failures: dict[tuple[str, str], str] = {}
    for index in range(options.rounds):
        print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
        for workload in workloads:
            if index >= (workload.most_rounds or options.rounds):
                continue
            # The order turns round each time, so that drift in the machine favours nobody.
            for system in systems[:: -1 if index % 2 else 1]:
                if system.name not in workload.systems or (workload.name, system.name) in failures:
                    continue
                command = system.command(options.programs, workload, options.seconds)
                try:
                    for key, value in run_cell(command, workload).items():
                        samples[workload.name, key][system.name].append(value)
                except CellError as error:
                    failures[workload.name, system.name] = f"{' '.join(command)}: {error}"
                    for metric in workload.metrics:
                        samples[workload.name, metric.key].pop(system.name, None)
    rows = [make_row(w, m, samples[w.name, m.key]) for w in workloads for m in w.metrics]
    rows = [row for row in rows if row["systems"]]
    return {
        "version": FORMAT_VERSION,
        "machine": describe_machine(),
        "rounds": options.rounds,
        "rows": rows,
        "targets": judge_all(TARGETS, rows),
        "failures": list(failures.values()),
    }


def choose(patterns: str, names: list[str]) -> set[str]:
    chosen = set()
    for pattern in patterns.split(","):
        matches = {name for name in names if fnmatch(name, f"{pattern.strip()}*")}
        if not matches:
            sys.exit(f"'{pattern}' matches none of: {', '.join(names)}")
        chosen |= matches
    return chosen


def is_installed(system: System, folder: Path) -> bool:
    needed = [str(folder / system.program), *system.launcher(WORKLOADS[0])[:1]]
    missing = [program for program in needed if not shutil.which(program)]
    if missing:
        print(f"Leaving out {system.name}: there is no {missing[0]}", file=sys.stderr)
    return not missing


def main() -> int:
    workload_names, system_names = [w.name for w in WORKLOADS], [s.name for s in SYSTEMS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    filter_help = "prefixes or patterns, with commas between, of: "
    parser.add_argument("-w", "--workloads", default="*", help=filter_help + ", ".join(workload_names))
    parser.add_argument("-s", "--systems", default="*", help=filter_help + ", ".join(system_names))
    parser.add_argument("-r", "--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.2, help="timed in each cell; default: %(default)s")
    parser.add_argument("--programs", type=Path, default="build-bench/bin", help="default: %(default)s")
    parser.add_argument(
        "--output",
        default="build-bench/results",
        help="writes OUTPUT.json and OUTPUT.svg; default: %(default)s",
    )
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.seconds <= 20:
        parser.error("--rounds must be 1 or more, and --seconds above 0 and at most 20")

    wanted = choose(options.workloads, workload_names)
    workloads = [workload for workload in WORKLOADS if workload.name in wanted]
    wanted = choose(options.systems, system_names) & {name for w in workloads for name in w.systems}
    systems = [s for s in SYSTEMS if s.name in wanted and is_installed(s, options.programs)]
    if not systems:
        sys.exit("none of those systems can run those workloads")
    Path(options.output).parent.mkdir(parents=True, exist_ok=True)

    results = measure(workloads, systems, options)
    print(as_text(results))
    Path(f"{options.output}.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    Path(f"{options.output}.svg").write_text(chart.draw(results), encoding="utf-8")
    print(f"Saved {options.output}.json and {options.output}.svg", file=sys.stderr)
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
