"""Runs a command beside a DNS server and a web server, then prints what each of them saw.

The caller gives it new network and mount namespaces. Every address here is on their loopback.
"""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading

PUBLIC, PRIVATE, LINK_LOCAL, SILENT = "11.0.0.1", "10.0.0.1", "169.254.0.7", "2a00::1"
# A name's first label says where it leads.
ADDRESSES = {
    "public": [PUBLIC],
    "private": [PRIVATE],
    "loopback": ["127.0.0.1"],
    "zero": ["0.0.0.0"],
    "link-local": [LINK_LOCAL],
    "loopback6": ["::1"],
    "mapped-private": [f"::ffff:{PRIVATE}"],
    "mapped-loopback": ["::ffff:127.0.0.1"],
    "half-dead": [SILENT, PUBLIC],
}
FILES = {
    "resolv.conf": "nameserver 127.0.0.1\nsearch corp.test\noptions ndots:5\n",
    "nsswitch.conf": "hosts: files dns\n",
    "hosts": f"127.0.0.1 localhost\n{PUBLIC} listed.wild.test\n",
}
asked: set[str] = set()
reached: list[str] = []


def answer(query: bytes) -> bytes:
    labels, at = [], 12
    while query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]].decode())
        at += 1 + query[at]
    asked.add(".".join(labels))
    kind = query[at + 1 : at + 5]
    family = socket.AF_INET if kind[1] == 1 else socket.AF_INET6
    known = ADDRESSES.get(labels[0], [])
    data = [socket.inet_pton(family, a) for a in known if (":" in a) == (family == socket.AF_INET6)]
    records = b"".join(b"\xc0\x0c" + kind + bytes([0, 0, 0, 0, 0, len(d)]) + d for d in data)
    header = bytes([0x81, 0x80 if known else 0x83, 0, 1, 0, len(data), 0, 0, 0, 0])
    return query[:2] + header + query[12 : at + 5] + records


def serve_dns(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(512)
        server.sendto(answer(query), client)


class Handler(http.server.BaseHTTPRequestHandler):
    def setup(self) -> None:
        super().setup()
        reached.append(self.connection.getsockname()[0])

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nyes")


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for address in [PUBLIC, PRIVATE, LINK_LOCAL, SILENT]:
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    for name, text in FILES.items():
        with open(f"../outside/{name}", "w") as file:
            file.write(text)
        subprocess.run(["mount", "-n", "--bind", f"../outside/{name}", f"/etc/{name}"], check=True)
    if os.path.isdir("/run/nscd"):  # The machine's cache would answer in our place.
        subprocess.run(["mount", "-n", "-t", "tmpfs", "none", "/run/nscd"], check=True)

    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.bind(("127.0.0.1", 53))
    threading.Thread(target=serve_dns, args=[dns], daemon=True).start()
    for family, address in [(socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::1")]:
        web = socket.create_server((address, 80), family=family)

        def serve(web: socket.socket = web) -> None:
            while True:
                stream, client = web.accept()
                with stream:
                    Handler(stream, client, None)  # type: ignore[arg-type]

        threading.Thread(target=serve, daemon=True).start()

    # A listener with a full queue drops further attempts in silence, as a dead route does.
    silent = socket.create_server((SILENT, 80), family=socket.AF_INET6, backlog=0)
    with silent, socket.create_connection((SILENT, 80)):
        command = ["setpriv", "--inh-caps", "-all", "--ambient-caps", "-all", *sys.argv[1:]]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(json.dumps({"status": run.returncode, "stdout": run.stdout, "asked": sorted(asked), "reached": reached}))


main()
