"""What the model gateway adds to a call, and how it holds many streams at once."""

from __future__ import annotations

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from gateway_peers import STREAMS
from measure import Command, compare, medians, verdict
from place import Place, Sizes

PEERS = ["/usr/bin/python3", "-c", (Path(__file__).parent / "gateway_peers.py").read_text()]
GATEWAY = ["198.18.0.1", "8484"]
MANIFEST = """
[limits]
max_cost_usd = 1000

[[models]]
name = "main"
api = "openai"
url = "http://127.0.0.1:{port}/v1"
key = "command:echo made-up-provider-key"
price = {{ input = 1, output = 1 }}
personal_data = "{personal_data}"
"""


def boxed(place: Place, port: str, personal_data: str, *words: str) -> Command:
    manifest = place.root / f"gateway-{personal_data}.toml"
    manifest.write_text(MANIFEST.format(port=port, personal_data=personal_data))
    run = [str(place.binary), "run", "--config", str(manifest), "--", *PEERS, *words, *GATEWAY]
    return place.bare(place.folder("gateway"), *run)


def first_figure(command: Command) -> float:
    return command.figures()[0]


def first_byte(place: Place, sizes: Sizes, port: str) -> None:
    words = ["first-byte", str(sizes.start_rounds)]
    commands = {"direct": place.bare(place.folder("gateway"), *PEERS, *words, "127.0.0.1", port)}
    commands |= {f'personal_data = "{mode}"': boxed(place, port, mode, *words) for mode in ("allow", "mask")}
    results = medians({name: partial(first_figure, command) for name, command in commands.items()}, sizes.trace_rounds)
    direct = results.pop("direct")
    print(f"\nTime to the first event of a 50 KB model call\n  {'direct':<44}{direct:9.2f} ms")
    for name, value in results.items():
        print(f"  {name:<44}{value:9.2f} ms  {value - direct:+5.2f} ms  {verdict(value - direct, at_most=1)}")


def streams(place: Place, port: str) -> None:
    _, direct = place.bare(place.folder("gateway"), *PEERS, "streams", "127.0.0.1", port).figures()
    whole, through = boxed(place, port, "mask", "streams").figures()
    compare(f"{STREAMS} streams at once, each of 50 events a second", {"direct": direct, "gateway": through}, "s")
    print(f"  {'streams that came whole':<44}{whole:9.0f}    {verdict(whole, at_least=STREAMS)}")


def measure(place: Place, sizes: Sizes) -> None:
    with subprocess.Popen([*PEERS, "provide"], stdout=subprocess.PIPE, text=True) as provider:
        try:
            assert provider.stdout
            port = provider.stdout.readline().strip()
            first_byte(place, sizes, port)
            streams(place, port)
        finally:
            provider.kill()


def measure_all(binary: Path, sizes: Sizes) -> None:
    """The same, in a folder of its own."""
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        measure(Place(Path(root), binary), sizes)
