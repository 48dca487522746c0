"""What is measured, and the files and the server that it needs."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tracing
from measure import Command, compare, medians, resident, verdict
from place import Place, Sizes, make_repository, which

BWRAP_FLAGS = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
HOST = "files.test"

MANIFEST = f"""
[capabilities]
fs_write = ["${{PWD}}"]
network = ["{HOST}"]
[network]
resolve = {{ "{HOST}" = "127.0.0.1" }}
"""

NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; root .; }
}
"""


def start_up(place: Place, sizes: Sizes, who: str) -> None:
    plain, repository = place.folder("plain"), make_repository(place, "small", 50)
    commands = {
        "bwrap --unshare-all": place.bare(plain, "bwrap", *BWRAP_FLAGS, which("true")),
        "stockade": place.boxed(plain, "true"),
        "stockade, git repository, toolchains on PATH": place.boxed(repository, "true", toolchains=True),
    }
    results = medians({name: command.milliseconds for name, command in commands.items()}, sizes.start_rounds)
    compare(f"Start to exit of `true` as {who}, one host declared, record included", results, "ms", at_most=1.0)


def own_milliseconds(command: Command) -> float:
    start, end = command.figures()
    return (end - start) * 1000


def file_work(place: Place, sizes: Sizes) -> None:
    folder = make_repository(place, "large", sizes.files)
    for program, *arguments in (["git", "status"], ["grep", "-r", "needle", "src"]):
        timer = ["bash", "-ec", 'start=$EPOCHREALTIME; "$@"; echo figures $start $EPOCHREALTIME', "-"]
        words = [which(program), *arguments]
        results = medians(
            {
                "bare included": place.bare(folder, *words).milliseconds,
                "boxed included": place.boxed(folder, *words).milliseconds,
                "bare left out": partial(own_milliseconds, place.bare(folder, *timer, *words)),
                "boxed left out": partial(own_milliseconds, place.boxed(folder, *timer, *words)),
            },
            sizes.file_rounds,
        )
        for start in ("included", "left out"):
            title = f"`{program} {arguments[0]}` on {sizes.files} files, the box's start-up {start}"
            compare(title, {side: results[f"{side} {start}"] for side in ("bare", "boxed")}, "ms", at_most=1.1)


@contextlib.contextmanager
def running(command: Command) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        command.words, cwd=command.folder, env=command.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def https_server(place: Place, size: int) -> Iterator[Path]:
    """Serves `size` bytes as /file, and yields the folder that holds the certificate."""
    folder = place.folder("server")
    (folder / "nginx.conf").write_text(NGINX)
    with open(folder / "file", "wb") as file:
        file.truncate(size)
    request = f"req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN={HOST}"
    place.bare(folder, "openssl", *request.split(), "-addext", f"subjectAltName=DNS:{HOST}").run()
    with running(place.bare(folder, "nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr")):
        for _ in range(1000):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 443)) == 0:
                    break
            time.sleep(0.01)
        yield folder


def megabytes_a_second(command: Command, size: int) -> float:
    received, seconds = command.figures()
    if received != size:
        raise SystemExit(f"the download gave {received:.0f} bytes of {size}")
    return size / 1e6 / seconds


def idle_memory(command: Command) -> tuple[float, float]:
    with running(command) as process:
        assert process.stdin and process.stdout
        os.write(process.stdin.fileno(), b"started\n")
        if process.stdout.readline() != b"started\n":
            raise SystemExit("the idle box did not start")
        time.sleep(0.5)
        return resident(process.pid, "cat")


def peak_memory(command: Command) -> tuple[float, float]:
    samples = []
    with running(command) as process:
        while process.poll() is None:
            # The download may not have started yet, or may just have ended.
            with contextlib.suppress(OSError):
                samples.append(resident(process.pid, "curl"))
            time.sleep(0.01)
    if process.returncode != 0 or not samples:
        raise SystemExit(f"the download ended with {process.returncode}, after {len(samples)} samples of memory")
    return max(rss for rss, _ in samples), max(pss for _, pss in samples)


def download_and_memory(place: Place, sizes: Sizes) -> None:
    size = sizes.download_mb * 10**6
    curl = ["curl", "-fsS", "--cacert", "cert.pem", "-o", os.devnull, f"https://{HOST}/file"]
    curl += ["-w", r"figures %{size_download} %{time_total}\n"]
    with https_server(place, size) as folder:
        commands = {
            "direct": place.bare(folder, *curl, "--resolve", f"{HOST}:443:127.0.0.1"),
            "through the proxy": place.boxed(folder, *curl),
            "through the box's DNS": place.boxed(folder, *curl, "--noproxy", "*"),
        }
        samplers = {name: partial(megabytes_a_second, command, size) for name, command in commands.items()}
        title = f"HTTPS download of {sizes.download_mb} MB from nginx, the box's start-up left out"
        compare(title, medians(samplers, sizes.download_rounds), "MB/s", at_least=0.9)
        weights = {
            "idle": idle_memory(place.boxed(folder, "cat")),
            "peak, downloading through the proxy": peak_memory(commands["through the proxy"]),
            "peak, downloading through the box's DNS": peak_memory(commands["through the box's DNS"]),
        }
    print("\nMemory of stockade's own processes, summed (one that hides its PSS counts with its RSS)")
    for name, (rss, pss) in weights.items():
        print(f"  {name:<44}{rss:9.2f} MB RSS  {pss:6.2f} MB PSS  {verdict(rss, at_most=12)}")


def measure_all(binary: Path, sizes: Sizes) -> None:
    # Not under /tmp, which is often in memory.
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        (place.root / "box.toml").write_text(MANIFEST)
        if os.geteuid() == 0:
            start_up(place, sizes, "root")
        else:
            start_up(place, sizes, "an ordinary user")
            file_work(place, sizes)
            download_and_memory(place, sizes)
            tracing.measure(place, sizes)
