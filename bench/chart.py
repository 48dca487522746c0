#!/usr/bin/env python3
"""Draws docs/performance.svg from the first table of docs/performance.md, so that the two cannot differ."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PANELS = {
    "Start to exit": "Start to exit, against bubblewrap (less is better)",
    "Resident when idle": "Resident memory when idle (less is better)",
    "`grep -r`": "grep -r, against bare (less is better)",
    "1,000 execs": "1,000 execs, against bare (less is better)",
    "Unpacking": "Unpacking a tree, against bare (less is better)",
    "HTTPS download": "HTTPS download, against bare (more is better)",
}
WIDTH, HEIGHT, LABELS, BAR, LINE = 420, 150, 115, 230, 21
# A bar this many times as long as the second longest is cut, or it would flatten the rest.
CUT = 2.5


def table() -> list[list[str]]:
    lines = itertools.dropwhile(
        lambda line: not line.startswith("|"), (DOCS / "performance.md").read_text().splitlines()
    )
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in itertools.takewhile(bool, lines)]


def panel(title: str, cells: dict[str, str]) -> Iterator[str]:
    if any(cell.endswith("×") for cell in cells.values()):
        cells = {name: cell if cell.endswith("×") else "1.00×" for name, cell in cells.items()}
    values = {name: float(cell.rstrip("×").split()[0]) for name, cell in cells.items()}
    *_, second, longest = sorted(values.values())
    scale = min(longest, second * CUT)
    yield f'<text y="14" font-weight="bold">{escape(title)}</text>'
    for line, (name, value) in enumerate(values.items()):
        top, length = 24 + line * LINE, BAR * min(value / scale, 1)
        colour = "#1f6feb" if name == "stockade" else "#afb8c1"
        yield f'<text x="{LABELS - 6}" y="{top + 12}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{LABELS}" y="{top}" width="{length:.0f}" height="15" fill="{colour}"/>'
        if value > scale:
            yield f'<path d="M{LABELS + BAR - 22} {top + 16}l7 -17" stroke="#fff" stroke-width="4"/>'
        yield f'<text x="{LABELS + length + 5:.0f}" y="{top + 12}">{escape(cells[name])}</text>'


def main() -> None:
    (_, *names, _), _, *rows = table()
    size = f'width="{2 * WIDTH + 20}" height="{len(PANELS) // 2 * HEIGHT + 10}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">']
    lines.append(f'<rect {size} fill="#fff"/>')
    for number, (start, title) in enumerate(PANELS.items()):
        row = next(row for row in rows if row[0].startswith(start))
        cells = {name: cell for name, cell in zip(names, row[1:-1], strict=True) if cell and name != "bare"}
        lines.append(f'<g transform="translate({15 + number % 2 * WIDTH} {10 + number // 2 * HEIGHT})">')
        lines += [*panel(title, cells), "</g>"]
    (DOCS / "performance.svg").write_text("\n".join([*lines, "</svg>\n"]))


if __name__ == "__main__":
    main()
