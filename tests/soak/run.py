"""Runs the soaks and the faults, and looks after each for what is left over. Start it with scripts/soak."""

import argparse
import os
import resource
import sys
import tempfile
import time
import traceback

import faults
import soaks
from scene import Scene, Server, adopt_orphans, kilobytes, read, survivors, wait_until

CASES = {case.__name__: case for case in soaks.ALL + faults.ALL}
# The machine's own counts move a little by themselves. Over 10,000 runs these allow 1 file in 50, and 5 kB a run.
SPARE_FILES, SPARE_KB = 200, 50_000


def machine():
    """The open files, and the memory that the kernel cannot take back, of the whole machine."""
    memory = sum(kilobytes("/proc/meminfo", key) for key in ("SUnreclaim", "Shmem", "Percpu", "VmallocUsed"))
    return int(read("/proc/sys/fs/file-nr").split()[0]), memory


def attempt(case, options, server):
    mounts, (files, memory) = read("/proc/self/mountinfo"), machine()
    with tempfile.TemporaryDirectory(prefix="stockade-soak-", dir="/var/tmp") as root:
        try:
            told = case(Scene(root, options, server))
        finally:
            left = survivors()
        assert not left, f"processes survived: {left}"
        assert not os.listdir(f"{root}/tmp"), "temporary files are left"
    wait_until("every connection to the server to close", lambda: not server.open)
    assert read("/proc/self/mountinfo") == mounts, "the mounts changed"
    # Beside other tests, the machine's counts say nothing.
    if not options.quick:
        wait_until("the machine's open files to fall back", lambda: machine()[0] <= files + SPARE_FILES)
        wait_until("the kernel's memory to fall back", lambda: machine()[1] <= memory + SPARE_KB)
    return told


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--quick", action="store_true", help="small sizes, as in the default tests")
    parser.add_argument("--only", choices=CASES, action="append")
    options = parser.parse_args()
    if len(read("/proc/self/net/route").splitlines()) > 1:
        sys.exit("this needs a network namespace of its own: start it with scripts/soak")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    adopt_orphans()
    server, failed = Server(), []
    for name in options.only or CASES:
        start = time.monotonic()
        try:
            told = attempt(CASES[name], options, server)
            print(f"ok      {name}: {told} ({time.monotonic() - start:.0f} s)", flush=True)
        except Exception:
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
            failed.append(name)
    sys.exit(bool(failed))


main()
