#!/usr/bin/env python3
"""Writes scripts/start-up.ld, which has the linker put side by side the functions that a plain run uses.

The kernel maps a binary 64 kB at a time. Spread over all of it, each of those functions would cost a page fault, and
count as that much memory. A stale list only costs time. It comes from perf, so run this as root:

    cargo rustc --release --bin stockade -- -C strip=none && bench/order.py target/release/stockade

Keeping the symbols through the profile instead would change the hashes in other crates' names.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import nginx
from measure import Command
from place import HOST, MANIFEST, Place, make_repository

CHECKOUT = Path(__file__).resolve().parent.parent
HEAD = "/* Written by bench/order.py: the functions that a plain run uses. It changes only where they lie. */"
EVENTS = ["-e", "cpu-clock/period=10000/u", "-e", "page-faults/period=1/u"]


def output(*words: str | Path) -> list[str]:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.splitlines()


def sampled(place: Place, command: Command, rounds: int) -> tuple[set[str], set[str]]:
    """The functions that init was seen in, and those of the supervisor."""
    data = str(place.root / "perf.data")
    loop = f"for round in $(seq {rounds}); do {shlex.join(command.words)} || exit; done"
    record = ["perf", "record", "-q", "-N", "-m", "64M", "-o", data, *EVENTS, "sh", "-c", loop]
    subprocess.run(record, cwd=command.folder, env=command.env, check=True, stdout=subprocess.DEVNULL)
    lines = output("perf", "script", "-i", data, "--no-demangle", "-F", "comm,pid,ip,sym,dso")
    samples = [line.split() for line in lines if line.endswith(f"({place.binary})")]
    # Init has the supervisor's name at first.
    inits = {pid for name, pid, *_ in samples if name == "stockade-init"}
    of_init = {symbol for _, pid, *_, symbol, _ in samples if pid in inits}
    return of_init, {symbol for _, pid, *_, symbol, _ in samples if pid not in inits}


def groups(binary: Path) -> list[set[str]]:
    """In an order that keeps each process's functions together, and the later ones apart from start-up."""
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        repository = make_repository(place, "small", 50)
        init, plain = sampled(place, place.boxed(place.folder("plain"), "true"), 1000)
        _, in_repository = sampled(place, place.boxed(repository, "true", toolchains=True), 500)
        _, idle = sampled(place, place.boxed(repository, "sleep", "0.06"), 200)
        with nginx.serving(place, 10**7) as folder:
            curl = ["curl", "-fsS", "--cacert", "cert.pem", f"https://{HOST}/large"]
            _, downloading = sampled(place, place.boxed(folder, *curl), 200)
    return [init - plain, init, plain, in_repository, idle, downloading]


def patterns(binary: Path, symbols: list[str]) -> Iterator[str]:
    """What picks each function in any build. Most names hold hashes, which depend on the compiler and the folder."""
    unhashed = re.compile(r"(?<=17h)[0-9a-f]{16}E.*")
    copies = Counter(unhashed.sub("", line.split()[-1]) for line in output("nm", "--defined-only", binary))
    members = defaultdict(list)
    for line in output("nm", "-A", "--defined-only", *output("cc", "-print-file-name=libc.a")):
        if found := re.fullmatch(r".*:(.+\.o):[0-9a-f]+ [TtWi] (.+)", line):
            members[found[2]].append(found[1])
    for symbol in symbols:
        if symbol.startswith("_R"):
            name = re.sub(r"(?<=Cs)[0-9a-zA-Z]{8,11}(?=_)|(?<=B)[0-9a-zA-Z]{0,2}(?=_)", "*", symbol.split(".")[0])
            yield f"*(.text*.{name}*)"
        elif symbol.startswith("_ZN"):
            # The copies of another crate's generic function differ in nothing else.
            name = unhashed.sub("", symbol)
            yield f"*(.text*.{name if copies[name] == 1 else symbol}*)"
        elif symbol in members:
            yield from (f"*libc.a:{member}(.text .text.*)" for member in members[symbol])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.isolated:
        isolate = [str(CHECKOUT / "scripts/isolate"), "unshare", "--mount"]
        os.execv(isolate[0], [*isolate, sys.executable, "-B", __file__, "--isolated", str(args.binary.resolve())])
    symbols = [symbol for group in groups(args.binary) for symbol in sorted(group)]
    lines = "".join(f"    {pattern}\n" for pattern in dict.fromkeys(patterns(args.binary, symbols)))
    script = f"{HEAD}\nSECTIONS {{\n  .text.start_up : {{\n{lines}  }}\n}}\nINSERT AFTER .text;\n"
    (CHECKOUT / "scripts/start-up.ld").write_text(script)


if __name__ == "__main__":
    main()
