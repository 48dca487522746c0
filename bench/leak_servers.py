"""One host that is a git server, an npm registry, a Python index and a documentation site, and takes any upload."""

from __future__ import annotations

import contextlib
import http.server
import io
import json
import ssl
import subprocess
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from place import SYSTEM_PATH, Place

HOST = "outside.test"
PACKAGES = [
    f"{a}-{b}-helpers" for a in ("request", "stream", "certificate", "parser") for b in ("retry", "cache", "io")
]


def tarball(name: str) -> bytes:
    text, packed = json.dumps({"name": name, "version": "1.0.0"}).encode(), io.BytesIO()
    entry = tarfile.TarInfo("package/package.json")
    entry.size = len(text)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(text))
    return packed.getvalue()


def wheel(name: str) -> bytes:
    packed, folder = io.BytesIO(), f"{name.replace('-', '_')}-1.0.0.dist-info"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n")
        archive.writestr(f"{folder}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{folder}/RECORD", "")
    return packed.getvalue()


def page(path: str) -> tuple[str, bytes]:
    match path.split("/")[1:]:
        case ["npm", name]:
            version = {"name": name, "version": "1.0.0", "dist": {"tarball": f"https://{HOST}/npm/{name}/1.tgz"}}
            about = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
            return "application/json", json.dumps(about).encode()
        case ["npm", name, "1.tgz"]:
            return "application/octet-stream", tarball(name)
        case ["simple", name, ""]:
            file = f"{name.replace('-', '_')}-1.0.0-py3-none-any.whl"
            return "text/html", f'<!DOCTYPE html><a href="{file}">{file}</a>'.encode()
        case ["simple", name, _]:
            return "application/octet-stream", wheel(name)
    return "application/json", b"{}"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, folder: Path, *arguments: Any) -> None:
        self.folder = folder
        super().__init__(*arguments)

    def git(self, body: bytes) -> tuple[str, bytes]:
        path, _, query = self.path.partition("?")
        env = {"PATH": SYSTEM_PATH, "GIT_PROJECT_ROOT": str(self.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        env |= {"HTTP_" + name.upper().replace("-", "_"): value for name, value in self.headers.items()}
        output = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True, check=True).stdout
        head, _, reply = output.partition(b"\r\n\r\n")
        return head.decode().partition("Content-Type: ")[2].splitlines()[0], reply

    def answer(self) -> None:
        left, body = int(self.headers.get("Content-Length", 0)), b""
        # Only an upload is longer than one read, and it is not kept.
        while left and (body := self.rfile.read(min(left, 1 << 20))):
            left -= len(body)
        kind, reply = self.git(body) if self.path.startswith("/app.git/") else page(self.path)
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(reply)}\r\n\r\n".encode())
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = answer


@contextlib.contextmanager
def servers(place: Place) -> Iterator[None]:
    """Serves on ports 80 and 443."""
    folder = place.folder("server")
    request = f"req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN={HOST}"
    extensions = ["-addext", f"subjectAltName=DNS:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    place.bare(folder, "openssl", *request.split(), *extensions).run()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    with contextlib.ExitStack() as stack:
        for port in (80, 443):
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, folder)))
            if port == 443:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
        yield
