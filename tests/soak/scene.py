"""What each soak and fault shares: a place to run boxes in, a server, and the check for what is left over."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

PATIENCE = 90
PYTHON = "/usr/bin/python3"
PR_SET_CHILD_SUBREAPER = 36
REPLY = json.dumps({"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()
EVENT = b'data: {"choices": [{"index": 0, "delta": {"content": "a"}}]}\n\n'

# What the boxed scripts share.
PRELUDE = """
import http.client, json, os, socket, sys, threading, time, urllib.parse
def post(url, body):
    url = urllib.parse.urlsplit(url)
    link = http.client.HTTPConnection(url.netloc)
    headers = {"Authorization": "Bearer " + os.environ["STOCKADE_RUN_TOKEN"], "Content-Type": "application/json"}
    link.request("POST", url.path, json.dumps(body), headers)
    return link.getresponse()
def model(text, stream=False):
    body = {"model": "m", "stream": stream, "messages": [{"role": "user", "content": text}]}
    return post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
def tool(name, **arguments):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return post(os.environ["STOCKADE_MCP_URL"], body)
def direct():
    return socket.create_connection(("127.0.0.1", int(os.environ["PORT"])))
def tunnel(host="echo.test"):
    proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
    link = socket.create_connection((proxy.hostname, proxy.port))
    link.sendall(f"CONNECT {host}:7 HTTP/1.1\\r\\n\\r\\n".encode())
    link.recv(4096)
    return link
def echo(link, text):
    link.sendall(text)
    return link.recv(4096)
"""


def adopt_orphans():
    """Whatever outlives a run then becomes our child, and cannot hide from `survivors`."""
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def children():
    return [int(pid) for path in Path("/proc/self/task").glob("*/children") for pid in read(path).split()]


def read(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def reap():
    """Whether any child is left. Call it only when no `Popen` is waited for."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def survivors():
    """Waits for the kernel to finish off what was killed, and ends and names all that stays."""
    deadline = time.monotonic() + PATIENCE / 3
    while reap() and time.monotonic() < deadline:
        time.sleep(0.005)
    left = {pid: read(f"/proc/{pid}/comm").strip() for pid in children()}
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    return left


def kilobytes(table, key):
    return next((int(line.split()[1]) for line in read(table).splitlines() if line.startswith(key + ":")), 0)


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)


class Server:
    """An echo and a model provider on one port. The words `stall` and `reset` make either do that."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = self.listener.getsockname()[1]
        self.open = set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            link = self.listener.accept()[0]
            self.open.add(link)
            threading.Thread(target=self.serve, args=[link], daemon=True).start()

    def serve(self, link):
        with link, contextlib.suppress(OSError):
            while data := link.recv(65536):
                while data.startswith(b"POST ") and not data.endswith(b"}") and (more := link.recv(65536)):
                    data += more
                if b"midway" in data:
                    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                    link.sendall(head + b"%x\r\n%s\r\n" % (len(EVENT), EVENT))
                if b"reset" in data:
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    break
                if b"stall" not in data:
                    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
                    link.sendall(head % len(REPLY) + REPLY if data.startswith(b"POST ") else data)
        self.open.discard(link)


class Scene:
    """An empty home and workspace, and a manifest that declares the server as a port, a host and a model."""

    def __init__(self, root, options, server):
        self.root, self.binary, self.backend, self.server = Path(root), options.binary, options.backend, server
        self.full = not options.quick
        for name in ("home", "work", "state", "tmp"):
            (self.root / name).mkdir()
        self.env = {"PATH": "/usr/bin:/bin", "HOME": f"{root}/home", "XDG_STATE_HOME": f"{root}/state"}
        self.env["TMPDIR"] = f"{root}/tmp"
        self.limit()

    def size(self, quick, full):
        return full if self.full else quick

    def limit(self, **limits):
        port = self.server.port
        lines = "".join(f"{key} = {value}\n" for key, value in limits.items())
        (self.root / "box.toml").write_text(f"""
            [agent]
            env = {{ PORT = "{port}" }}
            [capabilities]
            fs_write = ["work"]
            network = ["localhost:{port}", "echo.test:7", "*.wild.test"]
            [network]
            resolve = {{ "echo.test" = "127.0.0.1:{port}", "ruled.test" = "127.0.0.1:{port}" }}
            [[http]]
            host = "ruled.test:7"
            allow = ["GET /**"]
            [[models]]
            api = "openai"
            url = "http://127.0.0.1:{port}/v1"
            [limits]
            {lines}""")

    def start(self, *command, flags=(), under=()):
        run = [self.binary, "run", "--backend", self.backend, "--config", self.root / "box.toml", *flags]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        words = [*under, *run, "--", *command]
        return subprocess.Popen(words, cwd=self.root / "work", env=self.env, text=True, errors="replace", **pipes)

    def python(self, script, **how):
        return self.start(PYTHON, "-S", "-c", PRELUDE + script, **how)

    def stockade(self, *words):
        done = subprocess.run([self.binary, *words], env=self.env, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, f"stockade {' '.join(words)}: {done.returncode}\n{done.stderr}"
        return done.stdout

    def runs(self):
        return json.loads(self.stockade("runs", "--json"))

    def record_opens(self, run="last"):
        shown = self.stockade("show", run)
        assert "chain intact" in shown, shown
        return shown


def finish(process, status, *said):
    """Waits until the run has ended and nothing holds its output. Gives its stdout."""
    try:
        out, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    fits = status is None or process.returncode == status
    assert fits and all(text in errors for text in said), f"status {process.returncode}:\n{errors[-3000:]}"
    assert "panicked" not in errors, errors[-3000:]
    return out
