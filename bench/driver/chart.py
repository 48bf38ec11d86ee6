"""Draws a run's JSON as an SVG bar chart: chart.py RESULTS.json > CHART.svg"""

import json
import sys
from html import escape
from pathlib import Path

from results import FORMAT_VERSION, Results, Row, heading, number

COLUMNS = 2
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH = 440, 120, 250
LINE = 18
GREY = 'fill="#57606a"'


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def panel(row: Row, left: int, top: int) -> list[str]:
    higher = row["higher_is_better"]
    medians = {name: figure["median"] for name, figure in row["systems"].items()}
    scale = BAR_WIDTH / (max(medians.values()) or 1)
    measure = (
        f"{heading(row).removeprefix(row['title']).lstrip(', ')}: {'more' if higher else 'less'} is better"
    )
    parts = [text(left, top, row["title"], 'font-weight="bold"'), text(left, top + LINE, measure, GREY)]
    for place, name in enumerate(sorted(medians, key=medians.__getitem__, reverse=higher), 2):
        x, y, width = left + LABEL_WIDTH, top + place * LINE, max(medians[name] * scale, 1)
        colour = "#1f6feb" if name.startswith(("rollcall", "python", "store-rollcall")) else "#afb8c1"
        parts += [
            text(x - 6, y, name, 'text-anchor="end"'),
            f'<rect x="{x}" y="{y - 11}" width="{width:.1f}" height="13" fill="{colour}"/>',
            text(x + width + 5, y, number(medians[name])),
        ]
    return parts


def draw(results: Results) -> str:
    """One panel for each row in which rollcall stands beside a peer, apart from the sweep's many."""
    rows = [row for row in results["rows"] if not all(name.startswith("rollcall") for name in row["systems"])]
    rows = [row for row in rows if not row["workload"].startswith("sweep_")]
    parts, top = [], 28
    for first in range(0, len(rows), COLUMNS):
        band = rows[first : first + COLUMNS]
        for column, row in enumerate(band):
            parts += panel(row, 16 + column * PANEL_WIDTH, top)
        top += (max(len(row["systems"]) for row in band) + 3) * LINE
    parts.append(text(16, top, f"{results['machine']}; medians of {results['rounds']} rounds", GREY))
    size = f'width="{32 + COLUMNS * PANEL_WIDTH}" height="{top + LINE}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        saved = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {sys.argv[1]}: {error}")
    if not isinstance(saved, dict) or saved.get("version") != FORMAT_VERSION:
        sys.exit(f"{sys.argv[1]} does not hold benchmark results of version {FORMAT_VERSION}")
    sys.stdout.write(draw(saved))  # type: ignore[arg-type]
