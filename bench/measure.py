"""Timing a command, weighing a process tree, and printing the result."""

from __future__ import annotations

import contextlib
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

WARM_UP_ROUNDS = 2
ROUNDS_PER_SLOW_SAMPLE = 10


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    folder: Path
    env: Mapping[str, str]

    def run(self) -> tuple[float, str]:
        """Returns the milliseconds from start to exit, and the output. A failure ends the bench."""
        os.chdir(self.folder)
        with open(os.memfd_create("output"), "r+") as output:
            streams: list[tuple[object, ...]] = [
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, output.fileno(), 1),
                (os.POSIX_SPAWN_DUP2, output.fileno(), 2),
            ]
            # `subprocess` would add its own time to both sides, and flatter every ratio.
            start = time.perf_counter()
            pid = os.posix_spawn(self.words[0], list(self.words), self.env, file_actions=streams)
            _, status = os.waitpid(pid, 0)
            elapsed = time.perf_counter() - start
            output.seek(0)
            text = output.read()
        if status != 0:
            raise SystemExit(f"{' '.join(self.words)} failed with {os.waitstatus_to_exitcode(status)}:\n{text}")
        return elapsed * 1000, text

    def milliseconds(self) -> float:
        return self.run()[0]

    def figures(self) -> list[float]:
        """The numbers on the line of output that starts with `figures`."""
        line = next(line for line in self.run()[1].splitlines() if line.startswith("figures "))
        return [float(word) for word in line.split()[1:]]


def medians(samplers: Mapping[str, Callable[[], float]], rounds: int, slow: Collection[str] = ()) -> dict[str, float]:
    """Samples each once a round, in a new order each round. The `slow` ones sit most rounds out.

    A shared machine's speed changes from second to second. So a figure is the first sampler's median, times the
    median of its ratios to that one within a round.
    """
    order, first = random.Random(0), next(iter(samplers))
    table = []
    for number in range(-WARM_UP_ROUNDS, rounds):
        has_all = number == -1 or number % ROUNDS_PER_SLOW_SAMPLE == 0
        names = [name for name in samplers if has_all or name not in slow]
        table.append({name: samplers[name]() for name in order.sample(names, len(names))})
    del table[:WARM_UP_ROUNDS]
    base = statistics.median(row[first] for row in table)
    return {name: base * statistics.median(row[name] / row[first] for row in table if name in row) for name in samplers}


def tree(pid: int) -> Iterator[Path]:
    """The /proc folders of a process and of all below it."""
    folder = Path(f"/proc/{pid}")
    yield folder
    for children in folder.glob("task/*/children"):
        for child in children.read_text().split():
            yield from tree(int(child))


def megabytes(table: Path, key: str) -> float:
    line = next((line for line in table.read_text().splitlines() if line.startswith(key)), f"{key} 0")
    return int(line.split()[1]) * 1024 / 1e6


class Weight(NamedTuple):
    """Megabytes, summed over processes. A page that two of them share counts twice."""

    resident: float
    # Without the pages of files, which all processes of a program share.
    own: float


def resident(pid: int, program: str) -> Weight:
    """Weighs a process tree, leaving out `program`, which must be running in it."""
    folders = list(tree(pid))
    others = [folder for folder in folders if (folder / "comm").read_text().strip() != program]
    if others == folders:
        raise ProcessLookupError(f"{program} is not running")
    return Weight(*(sum(megabytes(folder / "status", key) for folder in others) for key in ("VmRSS:", "RssAnon:")))


@contextlib.contextmanager
def running(command: Command) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        command.words, cwd=command.folder, env=command.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def peak_memory(curl: Command) -> Weight:
    samples = []
    with running(curl) as process:
        while process.poll() is None:
            # The download may not have started yet, or may just have ended.
            with contextlib.suppress(OSError):
                samples.append(resident(process.pid, "curl"))
            time.sleep(0.01)
    if process.returncode != 0 or not samples:
        raise SystemExit(f"the download ended with {process.returncode}, after {len(samples)} samples of memory")
    return max(samples)


def verdict(value: float, *, at_most: float | None = None, at_least: float | None = None) -> str:
    if at_most is not None:
        return f"target <= {at_most}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        return f"target >= {at_least}: {'met' if value >= at_least else 'MISSED'}"
    return ""


def compare(
    title: str, results: Mapping[str, float], unit: str, *, at_most: float | None = None, at_least: float | None = None
) -> None:
    """Prints each result with its ratio to the first."""
    (name, base), *others = results.items()
    print(f"\n{title}\n  {name:<44}{base:9.2f} {unit}")
    for name, value in others:
        target = verdict(value / base, at_most=at_most, at_least=at_least)
        print(f"  {name:<44}{value:9.2f} {unit}  {value / base:5.2f}x  {target}", flush=True)
