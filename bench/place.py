"""Where the bench works, and how much work it does."""

from __future__ import annotations

import os
import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from measure import Command

HOST = "files.test"
MANIFEST = f"""
[capabilities]
fs_write = ["${{PWD}}"]
network = ["{HOST}"]
[network]
resolve = {{ "{HOST}" = "127.0.0.1" }}
[[models]]
api = "openai"
url = "https://{HOST}/v1"
key = "env:BENCH_KEY"
"""
SYSTEM_PATH = "/usr/bin:/bin"
TOOLCHAINS = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "NVM_DIR": ".nvm"}


@dataclass(frozen=True)
class Sizes:
    start_rounds: int
    files: int
    file_rounds: int
    download_mb: int
    download_rounds: int
    trace_rounds: int
    events: int
    execs: int = 1000
    kept_runs: int = 10_000


FULL = Sizes(
    start_rounds=500, files=20_000, file_rounds=50, download_mb=1000, download_rounds=9, trace_rounds=30, events=10**6
)
QUICK = Sizes(
    start_rounds=10,
    files=300,
    file_rounds=3,
    download_mb=30,
    download_rounds=2,
    trace_rounds=2,
    events=10**4,
    execs=30,
    kept_runs=100,
)


def which(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        raise SystemExit(f"{name} is not installed")
    return path


@dataclass(frozen=True)
class Place:
    """A temporary folder with a home, a manifest and the folders to work in."""

    root: Path
    binary: Path

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def bare(self, folder: Path, *words: str, toolchains: bool = False) -> Command:
        env = {"HOME": str(self.folder("home")), "PWD": str(folder), "PATH": SYSTEM_PATH, "LC_ALL": "C"}
        env["BENCH_KEY"] = "made-up-provider-key"
        if toolchains:
            homes = {name: os.environ.get(name, str(Path.home() / below)) for name, below in TOOLCHAINS.items()}
            env |= {name: path for name, path in homes.items() if os.path.isdir(path)}
            env["PATH"] = os.environ["PATH"]
        return Command([which(words[0]), *words[1:]], folder, env)

    def compiled(self, name: str) -> str:
        """Builds one of the bench's C programs."""
        source, program = Path(__file__).with_name(f"{name}.c"), str(self.root / name)
        self.bare(self.root, "gcc", "-O2", "-pthread", "-o", program, str(source)).run()
        return program

    def boxed(self, folder: Path, *words: str, toolchains: bool = False, trace: bool = False) -> Command:
        flags = ["--config", str(self.root / "box.toml")] + ["--trace", str(self.root / "trace.jsonl")] * trace
        run = [str(self.binary), "run", *flags, "--", which(words[0]), *words[1:]]
        return self.bare(folder, *run, toolchains=toolchains)


def make_repository(place: Place, name: str, files: int) -> Path:
    """A committed tree of source-like files of about 4 kB, fifty to a folder."""
    folder = place.folder(name)
    words = random.Random(0)
    lines = [f"let value_{words.getrandbits(32):x} = compute({words.getrandbits(48)});\n" for _ in range(1000)]
    for number in range(files):
        path = folder / f"src/{number // 1000}/{number // 50}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(words.choices(lines, k=90)) + ("needle\n" if number % 1000 == 0 else ""))
        # Git rereads each file that is as new as its index.
        os.utime(path, (0, time.time() - 60))
    settings = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        place.bare(folder, "git", *settings, *step).run()
    return folder
