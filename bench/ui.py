"""How soon the web page's server answers, with many runs and with one long run."""

from __future__ import annotations

import http.client
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from measure import medians, megabytes, verdict
from place import Place, Sizes

LONG = "zzzzzz"
TURN_EVERY = 1000
USAGE = {"input": 900, "output": 50, "cache_read": 0, "cache_write": 0}


def record(run: str, events: int, second: int) -> Iterator[str]:
    """Lines as a traced run writes them, but for the hashes, which the page does not check."""
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + second))

    def line(seq: int, **fields: object) -> str:
        event = {"v": 1, "seq": seq, "time": stamp, "run": run, "turn": seq // TURN_EVERY, **fields, "prev": "0" * 64}
        return json.dumps(event, separators=(",", ":")) + "\n"

    yield line(1, kind="start", target="job", command=["job", run], agent=f"agent-{second % 20}", cwd="/srv/app")
    for seq in range(2, events):
        if seq % TURN_EVERY == 0:
            yield line(seq, kind="model", target="m", verdict="allow", route="main", endpoint="messages")
        elif seq % TURN_EVERY == 1:
            yield line(seq, kind="model", target="m", closes=seq - 1, usage=USAGE, cost_usd=0.01)
        else:
            who = {"pid": 7, "program": "/usr/bin/grep", "syscall": "openat"}
            outcome = "deny" if seq == events - 1 else "allow"
            yield line(seq, **who, kind="read", target=f"/srv/app/src/{seq}.txt", verdict=outcome, reason="in fs_read")
    yield line(events, kind="exit", target="0", status=0, ending="exited", denials=1)


def fill(runs: Path, sizes: Sizes) -> int:
    ids = ["".join(letters) for letters in islice(product("bcdfghjkmn", repeat=6), sizes.events // 100 - 1)]
    for second, run in enumerate([LONG, *ids]):
        (runs / run).mkdir(parents=True)
        with open(runs / run / "record.jsonl", "w") as file:
            file.writelines(record(run, sizes.events if run == LONG else 10, second))
    return len(ids) + 1


def measure(url: str, pid: int, runs: int, sizes: Sizes) -> None:
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)

    def get(path: str) -> Any:
        connection.request("GET", f"/api/{path}", headers={"Authorization": f"Bearer {address.query.split('=')[1]}"})
        return json.load(connection.getresponse())

    def timed(work: Callable[[], bool]) -> float:
        start = time.perf_counter()
        if not work():
            raise SystemExit("the page gave a wrong answer")
        return (time.perf_counter() - start) * 1000

    def count() -> bool:
        while (account := get(f"runs/{LONG}"))["read"] is not None:
            pass
        return bool(account["events"] == sizes.events)

    def search(query: str) -> bool:
        page = {"more": True, "to": 0, "events": []}
        while page["more"] and not page["events"]:
            page = get(f"runs/{LONG}/events?{query}&after={page['to']}")
        return bool(page["events"])

    def report(name: str, milliseconds: float, at_most: float) -> None:
        print(f"  {name:<44}{milliseconds:9.2f} ms  {verdict(milliseconds, at_most=at_most)}")

    def repeated(name: str, work: Callable[[], bool], at_most: float) -> None:
        report(name, medians({name: lambda: timed(work)}, sizes.trace_rounds)[name], at_most)

    print(f"\nThe web page's server, with {runs} runs, one of them of {sizes.events} events")
    report("the runs, the first time", timed(lambda: get("runs")["total"] == runs), 1000)
    repeated("the runs again", lambda: get("runs")["total"] == runs, 100)
    repeated("a search of the runs", lambda: get("runs?text=job+bbbbbb")["total"] == 1, 300)
    before = megabytes(Path(f"/proc/{pid}/status"), "VmHWM:")
    repeated("the long run's last events", lambda: len(get(f"runs/{LONG}/events")["events"]) == 200, 100)
    report("its totals, the first time", timed(count), 2000)
    repeated("its totals again", count, 100)
    repeated("its one denial, at the far end", lambda: search("verdict=deny"), 1000)
    repeated("a text at the far end", lambda: search(f"text=/{sizes.events - 1}.txt"), 1000)
    peak = megabytes(Path(f"/proc/{pid}/status"), "VmHWM:")
    print(f"  {'peak memory':<44}{peak:9.2f} MB")
    print(f"  {'of which for the long run':<44}{peak - before:9.2f} MB  {verdict(peak - before, at_most=20)}")


def measure_all(binary: Path, sizes: Sizes) -> None:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        runs = fill(place.folder("home") / ".local/state/stockade/runs", sizes)
        command = place.bare(place.root, str(binary), "ui")
        pipes = subprocess.PIPE
        with subprocess.Popen(command.words, cwd=root, env=command.env, stdout=pipes, stderr=pipes, text=True) as page:
            try:
                assert page.stdout
                measure(page.stdout.readline().strip(), page.pid, runs, sizes)
            finally:
                page.kill()
