"""What `--review` adds to start-up, on a large tree."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from measure import compare, medians, verdict
from place import FULL, Place, Sizes

FILES = 50_000


def measure_all(binary: Path, sizes: Sizes) -> None:
    files = FILES if sizes == FULL else sizes.files
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        tree = place.folder("tree")
        for number in range(files):
            path = tree / f"{number // 1000}/{number // 10}/{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number}\n")
        os.sync()
        plain = place.bare(tree, str(binary), "run", "--", "true")
        review = place.bare(tree, str(binary), "run", "--review", "--", "true")
        if "in an overlay" not in (words := review.run()[1]):
            raise SystemExit(f"no overlay serves here:\n{words}")
        commands = {"stockade run": plain.milliseconds, "stockade run --review": review.milliseconds}
        results = medians(commands, sizes.trace_rounds)
        compare(f"`true` from start to exit, in a tree of {files} files, ten to a folder", results, "ms")
        print(f"  --review, in seconds: {verdict(results['stockade run --review'] / 1000, at_most=1.0)}")
