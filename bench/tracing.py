"""What `--trace` costs, and how long `suggest-manifest` takes."""

from __future__ import annotations

import subprocess
import tempfile
import time
from pathlib import Path

from measure import compare, medians, megabytes, verdict
from place import MANIFEST, Place, Sizes, make_repository

HEADERS = ["math", "pthread", "signal", "stdio", "stdlib", "string", "sys/socket", "sys/stat", "unistd"]
SOURCES = 8
STRACE = "strace -f --seccomp-bpf"


def grep(place: Place, sizes: Sizes) -> None:
    folder, words = place.folder("large"), ["grep", "-r", "needle", "src"]
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=%file,%network", "-o", str(place.root / "strace.txt")]
    commands = {
        "bare": place.bare(folder, *words),
        "stockade --trace": place.boxed(folder, *words, trace=True),
        "a tracer that only reads each path": place.bare(folder, place.compiled("least_tracer"), *words),
        STRACE: place.bare(folder, *strace, *words),
    }
    results = medians({name: command.milliseconds for name, command in commands.items()}, sizes.trace_rounds, [STRACE])
    peer = results.pop(STRACE)
    compare(f"Traced `grep -r` on {sizes.files} files, start-up included", results, "ms", at_most=2.0)
    against_peer = {STRACE: peer, "stockade --trace": results["stockade --trace"]}
    compare("The same, against strace on file and network calls", against_peer, "ms", at_most=1.0)


def compile_c(place: Place, sizes: Sizes) -> None:
    folder = place.folder("c")
    includes = "".join(f"#include <{header}.h>\n" for header in HEADERS)
    body = "double f{0}(char *s) {{ double x = 0; for (size_t i = 0; i < strlen(s); i++) x += sin(s[i]); return x; }}\n"
    for number in range(SOURCES):
        (folder / f"{number}.c").write_text(includes + "".join(body.format(f"{number}_{n}") for n in range(40)))
    words = ["gcc", "-O2", "-shared", "-fPIC", "-o", "out.so", *(f"{number}.c" for number in range(SOURCES))]
    commands = {"bare": place.bare(folder, *words), "stockade --trace": place.boxed(folder, *words, trace=True)}
    results = medians({name: command.milliseconds for name, command in commands.items()}, sizes.trace_rounds)
    compare(f"Traced `gcc -O2` of {SOURCES} files, start-up included", results, "ms", at_most=1.15)


def traced_peak(place: Place, events: int) -> float:
    """The supervisor's peak resident memory while it traces this many `stat` calls."""
    script = (
        f"import os\nfor n in range({events}): os.path.exists(f'src/0/{{n % 20}}/{{n % 1000}}.txt')\n"
        "print(flush=True); input()"
    )
    command = place.boxed(place.folder("large"), "/usr/bin/python3", "-c", script, trace=True)
    with subprocess.Popen(
        command.words, cwd=command.folder, env=command.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        process.stdout.readline()
        peak = megabytes(Path(f"/proc/{process.pid}/status"), "VmHWM:")
        process.communicate(b"\n")
    if process.returncode != 0:
        raise SystemExit(f"the traced run ended with {process.returncode}")
    return peak


def many_events(place: Place, sizes: Sizes) -> None:
    peaks = {f"{events} events": traced_peak(place, events) for events in (sizes.events // 100, sizes.events)}
    compare("The supervisor's peak memory while tracing", peaks, "MB", at_most=1.1)
    suggest = [str(place.binary), "suggest-manifest", "--trace", str(place.root / "trace.jsonl")]
    start = time.perf_counter()
    place.bare(place.folder("large"), *suggest).run()
    seconds = time.perf_counter() - start
    print(f"\n`suggest-manifest` on {sizes.events} events{seconds:19.2f} s  {verdict(seconds, at_most=5)}")


def measure_all(binary: Path, sizes: Sizes) -> None:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        make_repository(place, "large", sizes.files)
        grep(place, sizes)
        compile_c(place, sizes)
        many_events(place, sizes)
