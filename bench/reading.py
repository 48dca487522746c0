"""How much of the cost of reading in a box is the kernel's."""

from __future__ import annotations

import tempfile
from pathlib import Path

from field import BARE, in_turns, own_milliseconds
from measure import compare
from peers import Peer, ours
from place import MANIFEST, Place, Sizes, make_repository


def measure_all(binary: Path, sizes: Sizes) -> None:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        large = make_repository(place, "large", sizes.files)
        least = Peer("Landlock and an empty filter alone", place, [place.compiled("least_box")])
        boxes = [Peer(BARE, place, []), least, ours(place)]
        words = ["grep", "-r", "needle", "src"]
        results = in_turns(boxes, 2 * sizes.file_rounds, lambda box: own_milliseconds(box, large, *words))
        compare(f"`grep -r` on {sizes.files} files, once started", results, "ms")
