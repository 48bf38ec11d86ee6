"""A run's results, as they are saved in JSON, and as text."""

import statistics
from typing import TypedDict

from plan import Metric, Target, Workload

FORMAT_VERSION = 1


class Figure(TypedDict):
    median: float
    samples: list[float]


class Row(TypedDict):
    workload: str
    title: str
    metric: str
    unit: str
    higher_is_better: bool
    systems: dict[str, Figure]


class Verdict(TypedDict):
    workload: str
    metric: str
    system: str
    peer: str | None  # With a peer, `value` is how many times as good the system is, and `bound` the least.
    base: str | None  # With a base, both are multiples of that cell's figure.
    value: float
    bound: float
    is_least: bool  # Whether `value` must reach `bound`, or else stay within it.
    met: bool


class Results(TypedDict):
    version: int
    machine: str
    rounds: int
    rows: list[Row]
    targets: list[Verdict]
    failures: list[str]


def make_row(workload: Workload, metric: Metric, samples: dict[str, list[float]]) -> Row:
    return {
        "workload": workload.name,
        "title": workload.title,
        "metric": metric.key,
        "unit": metric.unit,
        "higher_is_better": metric.higher_is_better,
        "systems": {name: {"median": statistics.median(s), "samples": s} for name, s in samples.items()},
    }


def advantage(row: Row, system: str, peer: str) -> float:
    """How many times as good as `peer` the system is."""
    ours, theirs = row["systems"][system]["median"], row["systems"][peer]["median"]
    return ours / theirs if row["higher_is_better"] else theirs / ours


def find_row(rows: list[Row], workload: str, metric: str, system: str) -> Row | None:
    matches = (row for row in rows if (row["workload"], row["metric"]) == (workload, metric))
    return next((row for row in matches if system in row["systems"]), None)


def judge(target: Target, rows: list[Row]) -> Verdict | None:
    """Returns nothing if the run left out what the target needs."""
    row = find_row(rows, target.workload, target.metric, target.system)
    if row is None:
        return None
    peer = None
    value = row["systems"][target.system]["median"]
    if target.base:
        workload, system = target.base
        base = find_row(rows, workload, target.metric, system)
        if base is None:
            return None
        value /= base["systems"][system]["median"]
    if target.peers:
        ratios = [(advantage(row, target.system, p), p) for p in target.peers if p in row["systems"]]
        if not ratios:
            return None
        value, peer = min(ratios)
    is_least = peer is not None or row["higher_is_better"]
    return {
        "workload": target.workload,
        "metric": target.metric,
        "system": target.system,
        "peer": peer,
        "base": " ".join(target.base) if target.base else None,
        "value": value,
        "bound": target.bound,
        "is_least": is_least,
        "met": value >= target.bound if is_least else value <= target.bound,
    }


def judge_all(targets: list[Target], rows: list[Row]) -> list[Verdict]:
    groups: dict[object, list[Verdict]] = {}
    for target in targets:
        if verdict := judge(target, rows):
            groups.setdefault((target.group, target.system) if target.group else target, []).append(verdict)
    return [
        min(group, key=lambda v: v["value"] if v["is_least"] else -v["value"]) for group in groups.values()
    ]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def heading(row: Row) -> str:
    key = (
        ""
        if row["metric"] in ("rate", "bandwidth", "threads", "share", "connections", "cores", "time")
        else f", {row['metric']}"
    )
    return f"{row['title']}{key} ({row['unit']})"


def table(lines: list[list[str]]) -> str:
    """In Markdown, so that it reads well both in a terminal and in a page."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def row_table(row: Row) -> str:
    figures = row["systems"]
    best = (max if row["higher_is_better"] else min)(figure["median"] for figure in figures.values())
    lines = [[heading(row), "Median", "Range", "Ratio to the best"]]
    for name, figure in figures.items():
        spread = f"{number(min(figure['samples']))} to {number(max(figure['samples']))}"
        lines.append(
            [name, number(figure["median"]), spread, number(figure["median"] / best) if best else ""]
        )
    return table(lines)


def verdict_table(verdicts: list[Verdict]) -> str:
    lines = [["Workload", "System", "Target", "Measured", "Verdict"]]
    for v in verdicts:
        bound, value = number(v["bound"]), number(v["value"])
        cells = [f"at {'least' if v['is_least'] else 'most'} {bound}", value]
        if v["peer"]:
            cells = [f"{bound}x as fast as {v['peer']}", f"{value}x"]
        if v["base"]:
            cells = [f"at most {bound}x {v['base']}", f"{value}x"]
        lines.append([f"{v['workload']} {v['metric']}", v["system"], *cells, "met" if v["met"] else "MISSED"])
    return table(lines)


def as_text(results: Results) -> str:
    parts = [f"{results['machine']}; rounds: {results['rounds']}", *map(row_table, results["rows"])]
    if results["targets"]:
        parts.append(verdict_table(results["targets"]))
    return "\n\n".join([*parts, *(f"FAILED: {failure}" for failure in results["failures"])])
