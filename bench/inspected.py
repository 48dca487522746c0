"""What inspecting a host costs: start-up, a download, a small request, and memory."""

from __future__ import annotations

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from measure import Command, compare, medians, peak_memory
from nginx import megabytes_a_second, serving
from place import HOST, Place, Sizes

VERSIONS = {"HTTP/1.1": "--http1.1", "HTTP/2": "--http2"}
REQUESTS = 500

MANIFEST = f"""
[capabilities]
fs_write = ["${{PWD}}"]
[network]
resolve = {{ "{HOST}" = "127.0.0.1" }}
ca_files = ["server/cert.pem"]
[[http]]
host = "{HOST}"
allow = ["GET /*"]
"""
SECRET = f"""
[secrets.TOKEN]
from = "command:echo ghp_$(openssl rand -hex 18)"
hosts = ["{HOST}"]
"""


def curls(place: Place, *arguments: str) -> dict[str, Command]:
    folder, curl = place.folder("plain"), ["curl", "-fsS", "-o", os.devnull, *arguments]
    direct = ["--cacert", str(place.root / "server/cert.pem"), "--resolve", f"{HOST}:443:127.0.0.1"]
    token = "Authorization: Bearer ${TOKEN}"
    # The shell puts in the placeholder, and then becomes curl.
    with_secret = [str(place.binary), "run", "--config", str(place.root / "secret.toml"), "--", "sh", "-c"]
    return {
        "direct": place.bare(folder, *curl, "-H", token, *direct),
        "inspected": place.boxed(folder, *curl, "-H", token),
        "inspected, with a secret": place.bare(folder, *with_secret, f'exec "$@" -H "{token}"', "sh", *curl),
    }


def microseconds_a_request(command: Command) -> float:
    """The median over one connection's requests, without the first, which opens it."""
    (_, _), *kept = (line.split() for line in command.run()[1].splitlines())
    if len(kept) != REQUESTS or any(connections != "0" for connections, _ in kept):
        raise SystemExit("the requests did not share one connection")
    return statistics.median(float(seconds) for _, seconds in kept) * 1e6


def start_up(place: Place, sizes: Sizes) -> None:
    folder = place.folder("plain")
    commands = {
        "one host declared": place.bare(folder, str(place.binary), "run", "--host", HOST, "--", "true"),
        "one host inspected": place.boxed(folder, "true"),
    }
    results = medians({name: command.milliseconds for name, command in commands.items()}, sizes.start_rounds)
    compare("Start to exit of `true`, without and with a certificate authority", results, "ms")


def download(place: Place, sizes: Sizes, version: str) -> None:
    figures = r"figures %{size_download} %{time_total}\n"
    commands = curls(place, VERSIONS[version], "-w", figures, f"https://{HOST}/large")
    size = sizes.download_mb * 10**6
    samplers = {name: partial(megabytes_a_second, command, size) for name, command in commands.items()}
    title = f"{version} download of {sizes.download_mb} MB from nginx, the box's start-up left out"
    compare(title, medians(samplers, sizes.download_rounds), "MB/s", at_least=0.55)
    for name in list(commands)[1:]:
        print(f"  {'peak resident memory, ' + name:<48}{peak_memory(commands[name]).resident:5.1f} MB")


def small_request(place: Place, sizes: Sizes, version: str) -> None:
    urls = f"https://{HOST}/small?[0-{REQUESTS}]"
    commands = curls(place, VERSIONS[version], "-w", r"%{num_connects} %{time_total}\n", urls)
    samplers = {name: partial(microseconds_a_request, command) for name, command in commands.items()}
    title = f"{version} request for 1 kB on a kept connection, record included"
    compare(title, medians(samplers, sizes.download_rounds), "us", at_most=2.5)


def measure_all(binary: Path, sizes: Sizes) -> None:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        (place.root / "secret.toml").write_text(MANIFEST + SECRET)
        with serving(place, sizes.download_mb * 10**6):
            start_up(place, sizes)
            for version in VERSIONS:
                download(place, sizes, version)
                small_request(place, sizes, version)
