#!/usr/bin/env python3
"""Writes scripts/start-up.ld, which has the linker put side by side the functions that a short run uses.

Spread over the whole binary they cost a page fault each. The list comes from perf, so run this as root, on a
release binary that has its symbols (CARGO_PROFILE_RELEASE_STRIP=false). A stale list only costs time.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from place import MANIFEST, Place, make_repository

CHECKOUT = Path(__file__).resolve().parent.parent
ROUNDS = 400
HEAD = "/* Written by bench/order.py: the functions that a short run uses. It changes only where they lie. */"


def sampled(binary: Path) -> set[str]:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        boxed = place.boxed(make_repository(place, "small", 50), "true", toolchains=True)
        loop = f"for round in $(seq {ROUNDS}); do {shlex.join(boxed.words)} || exit; done"
        data = str(place.root / "perf.data")
        events = ["-e", "cpu-clock/period=20000/u", "-e", "page-faults/period=1/u"]
        record = ["perf", "record", "-q", "-N", "-o", data, *events, "sh", "-c", loop]
        subprocess.run(record, cwd=boxed.folder, env=boxed.env, check=True)
        script = ["perf", "script", "-i", data, "--no-demangle", "-F", "ip,sym"]
        return set(subprocess.run(script, check=True, capture_output=True, text=True).stdout.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.isolated:
        isolate = str(CHECKOUT / "scripts/isolate")
        os.execv(isolate, [isolate, sys.executable, "-B", __file__, "--isolated", str(args.binary.resolve())])
    # A symbol ends in a hash, which differs from build to build.
    names = {found[1] for symbol in sampled(args.binary) if (found := re.match(r"(_ZN.*17h)[0-9a-f]{16}E", symbol))}
    patterns = "".join(f"    *(.text*.{name}*)\n" for name in sorted(names))
    script = f"{HEAD}\nSECTIONS {{\n  .text.start_up : {{\n{patterns}  }}\n}}\nINSERT AFTER .text;\n"
    (CHECKOUT / "scripts/start-up.ld").write_text(script)


if __name__ == "__main__":
    main()
