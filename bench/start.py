"""What start-up depends on: the caller, a repository and toolchains, and what it must not: kept runs, the workspace."""

from __future__ import annotations

import dataclasses
import os
import random
import shutil
import tempfile
from pathlib import Path

from measure import compare, medians
from peers import BWRAP_FLAGS
from place import MANIFEST, Place, Sizes, make_repository, which

ID_LETTERS = "23456789bcdfghjkmnpqrstvwxz"


def against_bubblewrap(place: Place, sizes: Sizes, who: str) -> None:
    plain, repository = place.folder("plain"), make_repository(place, "small", 50)
    no_model = Place(place.folder("no-model"), place.binary)
    (no_model.root / "box.toml").write_text(MANIFEST.partition("[[models]]")[0])
    commands = {
        "bwrap --unshare-all": place.bare(plain, "bwrap", *BWRAP_FLAGS, which("true")),
        "stockade, with no model": no_model.boxed(plain, "true"),
        "stockade": place.boxed(plain, "true"),
        "stockade, git repository, toolchains on PATH": place.boxed(repository, "true", toolchains=True),
    }
    results = medians({name: command.milliseconds for name, command in commands.items()}, sizes.start_rounds)
    compare(f"Start to exit of `true` as {who}, with a host, a model and the record", results, "ms", at_most=0.9)


def growth(place: Place, sizes: Sizes) -> None:
    small = place.boxed(place.folder("small"), "true")
    crowded = dataclasses.replace(small, env={**small.env, "XDG_STATE_HOME": str(place.folder("crowded"))})
    crowded.run()
    runs, letters = place.root / "crowded/stockade/runs", random.Random(0)
    first = next(runs.iterdir())
    for _ in range(sizes.kept_runs):
        shutil.copytree(first, runs / "".join(letters.choices(ID_LETTERS, k=6)), dirs_exist_ok=True)
    commands = {
        "a repository of 50 files": small,
        f"with {sizes.kept_runs} kept runs": crowded,
        f"a repository of {sizes.files} files": place.boxed(make_repository(place, "large", sizes.files), "true"),
    }
    os.sync()
    results = medians({name: command.milliseconds for name, command in commands.items()}, sizes.start_rounds)
    compare("Start to exit of `true`, as things pile up", results, "ms", at_most=1.05)


def measure_all(binary: Path, sizes: Sizes) -> None:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        against_bubblewrap(place, sizes, "root" if os.geteuid() == 0 else "an ordinary user")
        if os.geteuid() != 0:
            growth(place, sizes)
