"""A ring of boxes that exchange messages: none is lost or repeated, and a crash hangs nobody."""

from __future__ import annotations

import tempfile
from pathlib import Path

from place import FULL, Place, Sizes

# Each box checks for itself that it got its neighbour's messages once and in order.
AGENT = """
import http.client, json, os, sys, threading

name, to, count, crasher = os.environ["STOCKADE_AGENT"], sys.argv[1], int(sys.argv[2]), sys.argv[3]
_, _, address, path = os.environ["STOCKADE_MCP_URL"].split("/")
headers = {"Authorization": "Bearer " + os.environ["STOCKADE_RUN_TOKEN"]}

def call(link, tool, **arguments):
    params = {"name": "stockade_" + tool, "arguments": arguments | {"timeout_sec": 120}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    link.request("POST", "/" + path, body.encode(), headers)
    result = json.load(link.getresponse())["result"]
    return result.get("structuredContent") or {"status": result["content"][0]["text"]}

sent, got = [], []

def send():
    link = http.client.HTTPConnection(address)
    while len(sent) < count and call(link, "send", to=to, message=[name, len(sent), "x" * 200])["status"] == "sent":
        sent.append(None)
        if name == crasher and len(sent) == count // 2:
            os.kill(os.getpid(), 9)

sender = threading.Thread(target=send)
sender.start()
link = http.client.HTTPConnection(address)
while name != crasher and len(got) < count and (letter := call(link, "receive"))["status"] != "ended":
    assert letter["message"][:2] == [letter["from"], len(got)], letter
    got.append(None)
sender.join()
print("counts", len(sent), len(got))
"""


def ring(place: Place, boxes: int, each: int, crasher: str) -> tuple[float, dict[str, tuple[int, int]], str]:
    """The seconds that it took, what each box sent and got, and all the output."""
    folder, fleet = place.folder("fleet"), "[limits]\nmax_wall_sec = 300\n"
    (folder / "agent.py").write_text(AGENT)
    for number in range(boxes):
        name, to = f"n{number}", f"n{(number + 1) % boxes}"
        command = ["/usr/bin/python3", "-BS", str(folder / "agent.py"), to, str(each), crasher]
        (folder / f"{name}.toml").write_text(f"[agent]\ncommand = {command}\n[capabilities]\nfs_read = ['agent.py']\n")
        fleet += f"[agents.{name}]\nconfig = '{name}.toml'\n[[channels]]\nfrom = '{name}'\nto = '{to}'\n"
    (folder / "fleet.toml").write_text(fleet)
    script = f'"$0" fleet run fleet.toml; test $? = {137 if crasher else 0}'
    milliseconds, output = place.bare(folder, "sh", "-c", script, str(place.binary)).run()
    rows = [line.split() for line in output.splitlines() if "| counts " in line]
    return milliseconds / 1000, {row[0]: (int(row[3]), int(row[4])) for row in rows}, output


def measure_all(binary: Path, sizes: Sizes) -> None:
    boxes, each = (50, 200) if sizes == FULL else (5, 20)
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        idle, _, _ = ring(place, boxes, 0, "")
        seconds, counts, output = ring(place, boxes, each, "")
        if list(counts.values()) != [(each, each)] * boxes or "never received" in output:
            raise SystemExit(f"messages were lost or repeated:\n{output}")
        print(f"\nA ring of {boxes} boxes, each a Python script, from the start of `fleet run` to its exit")
        print(f"  {'with no message':<44}{idle:9.2f} s")
        print(f"  {f'with {boxes * each} messages':<44}{seconds:9.2f} s  none lost or repeated: met")

        seconds, counts, output = ring(place, boxes, each, "n0")
        if len(counts) != boxes - 1 or counts["n1"][1] != each // 2:
            raise SystemExit(f"a crash was not survived:\n{output}")
        print(f"  {'with one box that crashes half-way':<44}{seconds:9.2f} s  the rest end: met", flush=True)
