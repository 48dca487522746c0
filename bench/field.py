"""stockade beside other sandboxes: start-up, work on files, execs, a download and memory, as one table."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nginx
import peers
from measure import Command, Weight, medians, peak_memory, resident, running, verdict
from peers import Peer
from place import HOST, MANIFEST, Place, Sizes, make_repository, which

BARE = "bare"
# These take seconds for a sample.
SLOW = ("sandbox-runtime", "sandlock")
TIMER = ["bash", "-ec", 'start=$EPOCHREALTIME; "$@"; echo figures $start $EPOCHREALTIME', "-"]


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    figures: dict[str, float]
    # The column that the others are divided by.
    base: str | None = BARE
    at_most: float | None = None
    at_least: float | None = None

    def value(self, name: str) -> float:
        return self.figures[name] / self.figures[self.base] if self.base else self.figures[name]

    def cell(self, name: str) -> str:
        if name not in self.figures:
            return ""
        if self.base in (None, name):
            return f"{self.figures[name]:.{1 if self.figures[name] < 100 else 0}f} {self.unit}"
        return f"{self.value(name):.2f}×"

    def line(self, names: list[str]) -> str:
        target = verdict(self.value("stockade"), at_most=self.at_most, at_least=self.at_least)
        return f"| {' | '.join([self.title, *map(self.cell, names), target])} |"


def in_turns(boxes: list[Peer], rounds: int, sample: Callable[[Peer], float]) -> dict[str, float]:
    return medians({box.name: partial(sample, box) for box in boxes}, rounds, SLOW)


def own_milliseconds(box: Peer, folder: Path, *words: str) -> float:
    start, end = box.command(folder, *TIMER, *words).figures()
    return (end - start) * 1000


def start_up(place: Place, boxes: list[Peer], sizes: Sizes) -> Row:
    # Bubblewrap gets its least: not even a folder to write in.
    boxes = [Peer(box.name, place, ["bwrap", *peers.BWRAP_FLAGS]) if box.name == "bubblewrap" else box for box in boxes]
    boxes.sort(key=lambda box: box.name != "bubblewrap")
    figures = in_turns(boxes, sizes.start_rounds, lambda box: box.milliseconds(place.folder("plain"), "true"))
    return Row("Start to exit of `true`", "ms", figures, base="bubblewrap", at_most=0.9)


def work(place: Place, boxes: list[Peer], sizes: Sizes) -> list[Row]:
    large, plain = make_repository(place, "large", sizes.files), place.folder("plain")
    place.bare(large, "tar", "-cf", str(plain / "tree.tar"), "src/0", *["src/1"] * (sizes.files > 1000)).run()
    os.sync()

    def row(title: str, at_most: float, folder: Path, *words: str) -> Row:
        figures = in_turns(boxes, sizes.file_rounds, lambda box: own_milliseconds(box, folder, *words))
        return Row(title, "ms", figures, at_most=at_most)

    def unpack(box: Peer) -> float:
        # Each time in a new folder: ext4 is slow to reuse what was just removed.
        return own_milliseconds(box, plain, "tar", "-xf", "tree.tar", "-C", tempfile.mkdtemp(dir=plain))

    execs = f"for n in {{1..{sizes.execs}}}; do {which('true')}; done"
    return [
        row(f"`git status`, {sizes.files:,} files", 1.05, large, "git", "status"),
        row(f"`grep -r`, {sizes.files:,} files of 4 kB", 1.05, large, "grep", "-r", "needle", "src"),
        row(f"{sizes.execs:,} execs", 1.15, plain, "bash", "-ec", execs),
        Row(
            f"Unpacking {min(sizes.files, 2000):,} files", "ms", in_turns(boxes, sizes.file_rounds, unpack), at_most=1.3
        ),
    ]


def curl(box: Peer, folder: Path, *flags: str) -> Command:
    words = ["curl", "-fsS", "--http1.1", "--cacert", "cert.pem", "-o", os.devnull, f"https://{HOST}/large"]
    words += ["-w", r"figures %{size_download} %{time_total}\n", *flags]
    # Only stockade can pin a name, so the others get the address, and are told to use their proxy for it.
    by_address = ["--noproxy", "", "--connect-to", f"{HOST}:443:127.0.0.1:443"]
    return box.command(folder, *words, *by_address * (box.name != "stockade"))


def download(place: Place, boxes: list[Peer], sizes: Sizes) -> list[Row]:
    size, ours = sizes.download_mb * 10**6, next(box for box in boxes if box.name == "stockade")
    with nginx.serving(place, size) as folder:
        commands = {box.name: curl(box, folder) for box in boxes if box.has_network}
        commands["dns"] = curl(ours, folder, "--noproxy", "*")
        samplers = {name: partial(nginx.megabytes_a_second, command, size) for name, command in commands.items()}
        speeds = medians(samplers, 3 * sizes.download_rounds, SLOW)
        peak = peak_memory(commands["stockade"])
    by_dns = {BARE: speeds[BARE], "stockade": speeds.pop("dns")}
    return [
        Row(f"HTTPS download of {sizes.download_mb:,} MB", "MB/s", speeds, at_least=0.95),
        Row("The same, with no proxy variable", "MB/s", by_dns, at_least=0.95),
        Row("Resident while downloading", "MB", {"stockade": peak.resident}, base=None, at_most=12),
    ]


def idle_memory(command: Command) -> Weight:
    with running(command) as process:
        assert process.stdin and process.stdout
        os.write(process.stdin.fileno(), b"started\n")
        if process.stdout.readline() != b"started\n":
            raise SystemExit(f"the idle box did not start: {command.words}")
        time.sleep(0.5)
        weight = resident(process.pid, "cat")
        process.stdin.close()
        process.wait()
        return weight


def memory(place: Place, boxes: list[Peer]) -> list[Row]:
    weights = {box.name: idle_memory(box.command(place.folder("plain"), "cat")) for box in boxes}
    return [
        Row("Resident when idle", "MB", {name: weight.resident for name, weight in weights.items()}, None, at_most=8),
        Row("Of that, not pages of files", "MB", {name: weight.own for name, weight in weights.items()}, None),
    ]


def measure_all(binary: Path, sizes: Sizes) -> None:
    # Not under /tmp, which is often in memory.
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        boxes = peers.all_of(place)
        with_bare = [Peer(BARE, place, []), *boxes]
        names = [box.name for box in with_bare]
        print(f"\nBeside {peers.versions()}. Only the first row includes a box's start-up.\n")
        print(f"| | {' | '.join(names)} | Target |\n{'|---' * (len(names) + 2)}|", flush=True)
        parts: list[Callable[[], list[Row]]] = [
            lambda: [start_up(place, boxes, sizes)],
            lambda: work(place, with_bare, sizes),
            lambda: download(place, with_bare, sizes),
            lambda: memory(place, boxes),
        ]
        for part in parts:
            print(*(row.line(names) for row in part()), sep="\n", flush=True)
