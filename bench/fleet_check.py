"""How long `fleet check` takes, from start to exit, for 100 and for 1,000 agents with a manifest each."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import medians, verdict
from place import FULL, Place, Sizes

# What agent `n` is granted, besides the channels that chain all agents. The first reads the data.
SHAPES: dict[str, Callable[[int], str]] = {
    "a folder and a host each": lambda n: f'fs_write = ["own/{n}"]\nnetwork = ["{n}.corp.test"]',
    "all write one folder": lambda n: 'fs_write = ["own"]\nnetwork = ["out.test"]',
    "all read all, less a hide": lambda n: f'fs_read = ["own"]\nfs_hide = ["own/0"]\nfs_write = ["own/{n}"]',
    "all read the data and send": lambda n: f'fs_read = ["raw"]\nfs_write = ["own"]\nnetwork = ["{n}.test"]',
    "all share one wildcard": lambda n: f'network = ["*.corp.test", "{n}.corp.test"]',
}


def write_fleet(folder: Path, agents: int, grants: Callable[[int], str]) -> None:
    text = '[[never]]\nfrom = "read:./raw"\nto = "outside"\nexcept = ["host:*.corp.test"]\n'
    (folder / "raw").mkdir()
    for n in range(agents):
        (folder / f"own/{n}").mkdir(parents=True)
        own = 'fs_read = ["raw"]' if n == 0 else 'network = ["out.test"]' if n == agents - 1 else grants(n)
        manifest = f'[agent]\ncommand = ["sh"]\n[flow]\nprivate = ["read:./raw"]\n[capabilities]\n{own}\n'
        (folder / f"{n}.toml").write_text(manifest)
        text += f'[agents.a{n}]\nconfig = "{n}.toml"\n'
        text += f'[[channels]]\nfrom = "a{n - 1}"\nto = "a{n}"\n' if n else ""
    (folder / "fleet.toml").write_text(text)


def check(place: Place, folder: Path) -> float:
    command = place.bare(folder, str(place.binary), "fleet", "check", "fleet.toml", "--json")
    start = time.perf_counter()
    done = subprocess.run(command.words, cwd=folder, env=command.env, capture_output=True, check=False)
    elapsed = time.perf_counter() - start
    if done.returncode != 1 or not json.loads(done.stdout)["never"][0]["cut"]:
        raise SystemExit(f"the check found no route:\n{done.stderr.decode()}")
    return elapsed * 1000


def measure_all(binary: Path, sizes: Sizes) -> None:
    few, many = (100, 1000) if sizes == FULL else (10, 100)
    print(f"\n`fleet check`, with its route and its cut, for {few} and {many} agents")
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        for number, (shape, grants) in enumerate(SHAPES.items()):
            folders = {agents: place.folder(f"{number}-{agents}") for agents in (few, many)}
            for agents, folder in folders.items():
                write_fleet(folder, agents, grants)
            samplers = {str(agents): partial(check, place, folder) for agents, folder in folders.items()}
            small, large = medians(samplers, sizes.trace_rounds).values()
            growth = f"{large / small:5.1f}x, {verdict(large / small, at_most=15)}"
            print(f"  {shape:<28}{small:8.1f} ms{large:8.1f} ms, {verdict(large, at_most=1000)}  {growth}", flush=True)
