"""The HTTPS server that downloads are measured against."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from measure import Command, running
from place import HOST, Place

SETTINGS = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:443 ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem; root .; }
}
"""


@contextlib.contextmanager
def serving(place: Place, size: int) -> Iterator[Path]:
    """Serves `size` bytes as /large and a kilobyte as /small, in either version of HTTP. Yields cert.pem's folder."""
    folder = place.folder("server")
    (folder / "nginx.conf").write_text(SETTINGS)
    (folder / "small").write_text(os.urandom(500).hex())
    # Searching zeros for a secret would be too easy.
    block = os.urandom(10**6)
    with open(folder / "large", "wb") as file:
        file.writelines([block] * (size // len(block)))
        os.fsync(file.fileno())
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
