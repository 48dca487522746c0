"""The sandboxes that are compared, each set up to write in the current folder and to reach one server."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from measure import Command
from place import SYSTEM_PATH, Place, which

CACHE = Path(__file__).resolve().parent.parent / ".cache/peers"
SRT, PYTHON, NONO = CACHE / "node_modules/.bin/srt", CACHE / "py/bin/python", CACHE / "bin/nono"
BWRAP_FLAGS = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]

SRT_SETTINGS = {
    "network": {"allowedDomains": ["127.0.0.1"], "deniedDomains": []},
    "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
}
# The package has no command line. Its start-up is timed from inside, which leaves out Python's and its own loading.
SANDLOCK = """
import os, sys, time
from sandlock import Sandbox
system = [path for path in ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev"] if os.path.exists(path)]
start = time.perf_counter()
box = Sandbox(fs_readable=system, fs_writable=[os.getcwd(), "/dev/null"], net_allow=["127.0.0.1:443"])
status = box.run_interactive(sys.argv[1:])
print("took", (time.perf_counter() - start) * 1000)
sys.exit(status)
"""


@dataclass(frozen=True)
class Peer:
    name: str
    place: Place
    # What goes before the command.
    words: list[str]
    has_network: bool = True

    def command(self, folder: Path, program: str, *arguments: str) -> Command:
        words = [word.replace("{folder}", str(folder)) for word in self.words]
        command = self.place.bare(folder, *words, which(program), *arguments)
        return dataclasses.replace(command, env={**command.env, "NONO_NO_UPDATE_CHECK": "1"})

    def milliseconds(self, folder: Path, *words: str) -> float:
        elapsed, output = self.command(folder, *words).run()
        return float(output.rsplit("took", 1)[1]) if self.name == "sandlock" else elapsed


def install(nono: bool) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    if not SRT.exists():
        flags = ["--prefix", str(CACHE), "--no-audit", "--no-fund", "--loglevel", "error"]
        subprocess.run(["npm", "install", *flags, "@anthropic-ai/sandbox-runtime"], check=True)
    if not list(CACHE.glob("py/lib/*/site-packages/sandlock")):
        subprocess.run(["/usr/bin/python3", "-m", "venv", CACHE / "py"], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "sandlock"], check=True)
    if nono and not NONO.exists():
        subprocess.run(["cargo", "install", "--locked", "--root", CACHE, "nono-cli"], check=True, cwd="/")


def versions() -> str:
    def said(*words: str | Path) -> str:
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()

    srt = json.loads((SRT.resolve().parent.parent / "package.json").read_text())["version"]
    sandlock = said(PYTHON, "-c", "import sandlock; print(sandlock.__version__)")
    nono = said(NONO, "--version") if NONO.exists() else "nono is NOT measured (--nono builds it)"
    return f"{said('bwrap', '--version')}, sandbox-runtime {srt}, sandlock {sandlock}, {nono}"


def ours(place: Place) -> Peer:
    return Peer("stockade", place, [str(place.binary), "run", "--config", str(place.root / "box.toml"), "--"])


def bubblewrap(place: Place) -> Peer:
    return Peer("bubblewrap", place, ["bwrap", *BWRAP_FLAGS, "--bind", "{folder}", "{folder}"], has_network=False)


def all_of(place: Place) -> list[Peer]:
    (place.root / "srt.json").write_text(json.dumps(SRT_SETTINGS))
    node = shutil.which("node", path=f"{os.environ['PATH']}:{SYSTEM_PATH}") or "node"
    peers = [
        ours(place),
        bubblewrap(place),
        Peer("sandbox-runtime", place, [node, str(SRT), "--settings", str(place.root / "srt.json"), "--"]),
        Peer("sandlock", place, [str(PYTHON), "-c", SANDLOCK]),
    ]
    nono = [str(NONO), "run", "--silent", "--allow", "{folder}", "--allow-domain", "127.0.0.1", "--"]
    return peers + [Peer("nono", place, nono)] * NONO.exists()
