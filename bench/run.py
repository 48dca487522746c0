#!/usr/bin/env python3
"""Measures what the box costs beside other sandboxes, and then tracing and each service.

Installs what is missing, builds the release binary, and measures as an ordinary user in a network
namespace that has only loopback. Start-up is then measured as root too. Each figure is a median,
and whatever is compared takes turns in the same rounds. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import field
import fleet_check
import gateway
import inspected
import leak
import peers
import place
import reading
import review
import start
import tracing

import fleet
import ui

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGES = ["bwrap=bubblewrap", "curl=curl", "git=git", "ip=iproute2", "nginx=nginx-light", "openssl=openssl"]
PACKAGES += ["gcc=build-essential", "strace=strace", "/usr/bin/python3=python3", "npm=npm", "/usr/bin/pip3=python3-pip"]
PACKAGES += ["rg=ripgrep", "socat=socat", "/usr/lib/python3*/ensurepip/__init__.py=python3-venv"]
PARTS = {"box": field, "start": start, "reading": reading, "trace": tracing, "fleet": fleet}
PARTS |= {"gateway": gateway, "inspected": inspected, "leak": leak, "review": review, "ui": ui}
PARTS |= {"fleet-check": fleet_check}


def build() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return Path(next(path for line in messages if (path := json.loads(line).get("executable"))))


def can_be_root() -> bool:
    return os.geteuid() == 0 or (shutil.which("sudo") is not None and subprocess.call(["sudo", "true"]) == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes: checks the bench, and measures little")
    parser.add_argument("--binary", type=Path, help="measure this binary, and build nothing")
    parser.add_argument("--only", choices=PARTS, action="append", help="measure this part; may be repeated")
    parser.add_argument("--nono", action="store_true", help="build nono, which takes long, and measure it from now on")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.isolated:
        for name in args.only or PARTS:
            if name == "start" or os.geteuid() != 0:
                PARTS[name].measure_all(args.binary, place.QUICK if args.quick else place.FULL)
        return

    subprocess.run([CHECKOUT / "scripts/install-packages", *PACKAGES], check=True)
    peers.install(args.nono)
    binary = args.binary.resolve() if args.binary else build()
    print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    sys.stdout.flush()

    command = [CHECKOUT / "scripts/isolate", sys.executable, "-B", __file__, "--isolated", "--binary", binary]
    command += [f"--only={name}" for name in args.only or []]
    users = ["user", "root"] if can_be_root() else [""]
    for user in users:
        subprocess.run(command + ["--quick"] * args.quick, env=os.environ | {"STOCKADE_TEST_AS": user}, check=True)
    if "root" not in users:
        print("\nStart-up as root was NOT measured: sudo is missing or refused.")


if __name__ == "__main__":
    main()
