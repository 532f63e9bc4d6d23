"""Draws Frazil beside its peers, from what `tests/bench/run --json` has printed.

    python3 tests/bench/plot.py RESULTS.json... > docs/performance.svg

Each workload has a scale of its own, on which its fastest system fills the width.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

# Each system's label and colour, in the order drawn.
SYSTEMS = {
    "frazil": ("Frazil", "#0b6fa4"),
    "flink-forward": ("Flink, forward", "#8a8f98"),
    "flink-shuffle": ("Flink, shuffled", "#8a8f98"),
    "connect": ("Kafka Connect", "#8a8f98"),
}
# Each figure's key and title, and where its bars start.
PANELS = [
    ("records_per_cpu_second", "Records per CPU-second", 190),
    ("peak_rss_mib", "Peak memory, MiB", 500),
]
WIDTH = 790
LONGEST_BAR = 225
LINE = 18

Systems = dict[str, dict[str, float]]


def main(paths: list[str]) -> None:
    results: dict[str, Systems] = {}
    for path in paths:
        results |= json.loads(Path(path).read_text())
    shapes = [text(left, LINE, title, is_bold=True) for _, title, left in PANELS]
    top = 2 * LINE
    for workload, systems in results.items():
        shown = {name: systems[name] for name in SYSTEMS if name in systems}
        if len(shown) > 1:
            shapes += group(workload, shown, top)
            top += (len(shown) + 1) * LINE
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top - LINE // 2}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>",
        sep="\n",
    )


def group(workload: str, systems: Systems, top: int) -> Iterator[str]:
    yield text(10, top + 11, workload, is_bold=True)
    for place, (name, figures) in enumerate(systems.items()):
        label, colour = SYSTEMS[name]
        y = top + place * LINE
        yield text(85, y + 11, label)
        for key, _, left in PANELS:
            length = round(LONGEST_BAR * figures[key] / max(its[key] for its in systems.values()))
            yield f'<rect x="{left}" y="{y}" width="{length}" height="14" fill="{colour}"/>'
            yield text(left + length + 5, y + 11, f"{float(f'{figures[key]:.3g}'):,.0f}")


def text(x: int, y: int, words: str, is_bold: bool = False) -> str:
    weight = ' font-weight="bold"' if is_bold else ""
    return f'<text x="{x}" y="{y}"{weight}>{escape(words)}</text>'


if __name__ == "__main__":
    main(sys.argv[1:])
