#!/usr/bin/python3
"""A pod network with only loopback. In each pod, PORTS at SERVERS lead to the same ports on the node's loopback."""

import contextlib
import ctypes
import json
import os
import selectors
import socket
import subprocess
import threading

SERVERS = "192.0.2.1"
PORTS = range(8001, 8009)


def enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0) != 0:
        raise OSError(ctypes.get_errno(), "setns")


def pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def join(inner: socket.socket) -> None:
    outer = socket.create_connection(("127.0.0.1", inner.getsockname()[1]))
    for ends in ((inner, outer), (outer, inner)):
        threading.Thread(target=pump, args=ends, daemon=True).start()


def relay(listeners: list[socket.socket], pod: str) -> None:
    selector = selectors.DefaultSelector()
    for listener in listeners:
        selector.register(listener, selectors.EVENT_READ, listener)
    while os.path.exists(pod):
        for key, _ in selector.select(2):
            with contextlib.suppress(OSError):
                join(key.data.accept()[0])


def add(pod: str) -> None:
    node = os.open("/proc/self/ns/net", os.O_RDONLY)
    enter(os.open(pod, os.O_RDONLY))
    subprocess.run(["ip", "-batch", "-"], input=f"link set lo up\naddr add {SERVERS}/32 dev lo\n".encode(), check=True)
    listeners = [socket.create_server((SERVERS, port)) for port in PORTS]
    enter(node)
    # The runtime insists on an eth0 with an address, but never looks at it.
    interfaces, ips = [{"name": "eth0", "sandbox": pod}], [{"version": "4", "interface": 0, "address": "192.0.2.2/32"}]
    print(json.dumps({"cniVersion": "0.3.1", "interfaces": interfaces, "ips": ips}), flush=True)
    if os.fork() == 0:
        os.closerange(0, 3)
        relay(listeners, pod)


if __name__ == "__main__" and os.environ["CNI_COMMAND"] == "ADD":
    add(os.environ["CNI_NETNS"])
