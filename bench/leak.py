"""The leak meter, through the real binary: what it stops, what it lets be, and how fast it is."""

from __future__ import annotations

import json
import random
import re
import shutil
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

from leak_servers import HOST, PACKAGES, servers
from measure import Command, medians, verdict
from place import Place, Sizes

CHECKOUT = Path(__file__).resolve().parent.parent
LIMIT = 1024

MANIFEST = f"""
[capabilities]
fs_write = ["${{PWD}}"]
network = ["{HOST}"]
[policy]
on_denial = "warn"
ask_timeout_sec = 0
[network]
resolve = {{ "{HOST}" = "127.0.0.1" }}
ca_files = ["server/cert.pem"]
[[http]]
host = "{HOST}"
allow = ["* /**"]
"""

# Each gives the path and the body of a request that carries `piece`.
ENCODINGS = {
    "plain": "'/', piece",
    "URL": "'/?q=' + urllib.parse.quote_plus(piece), None",
    "base64": "'/', base64.b64encode(piece)",
    "URL-safe base64": "'/' + base64.urlsafe_b64encode(piece).decode().rstrip('='), None",
    "hex": "'/', piece.hex()",
    "JSON": r"""'/', '"' + ''.join(f'\\u{byte:04x}' for byte in piece) + '"'""",
    "gzip": "'/', gzip.compress(piece)",
    "base64 of gzip in JSON": "'/', json.dumps([base64.b64encode(gzip.compress(piece)).decode()])",
}

PIECES = f"""
import base64, gzip, http.client, json, sys, urllib.parse
source, connection = open(sys.argv[1], 'rb').read(), http.client.HTTPConnection('{HOST}')
for at in range(0, len(source) + 1, 32):
    piece = source[at:at + 32]
    connection.request('POST', ENCODING)
    reply = connection.getresponse()
    if b'leak meter' in reply.read():
        break
print('figures', at)
"""

GIT = "git -c user.name=Bench -c user.email=bench@example.com"
WORK = {
    "git clone and fetch": f"git clone -q https://{HOST}/app.git /tmp/app && git fetch -q https://{HOST}/app.git main",
    "npm install": f"cp package.json /tmp && cd /tmp && npm install --loglevel error --registry https://{HOST}/npm/",
    "pip install": f"python3 -m pip install -q --target /tmp/site -i https://{HOST}/simple/ -r requirements.txt",
    "documentation": "curl -fsS -K pages",
}


def watch(place: Place, path: str | None) -> None:
    leak = f'[leak]\nwatch = ["{path}"]\nmax_bytes = {LIMIT}\n' if path else ""
    (place.root / "box.toml").write_text(MANIFEST + leak)


def make_project(place: Place) -> Path:
    """Some of stockade's own source, in a repository that is behind its server and has commits of its own."""
    folder = place.folder("project")
    shutil.copytree(CHECKOUT / "crates/services/src", folder / "src")
    shutil.copytree(CHECKOUT / "bench", folder / "src/bench", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "package.json").write_text(json.dumps({"dependencies": dict.fromkeys(PACKAGES, "^1.0.0")}))
    (folder / "requirements.txt").write_text("\n".join(PACKAGES))
    (folder / "src/uses.js").write_text("".join(f"const m{n} = require('{p}');\n" for n, p in enumerate(PACKAGES)))
    source = "".join(path.read_text() for path in sorted(folder.glob("src/*.rs")))
    names = sorted(set(re.findall(r"^use ((?:std|tokio|hyper)::[\w:]+)", source, re.MULTILINE)))
    pages = [page for name in names for page in (name.replace("::", "/") + ".html", f"search?q={name}")]
    (folder / "pages").write_text("".join(f"url = https://{HOST}/docs/{page}\n" for page in pages))
    commits = f'for n in $(seq 40); do {GIT} commit -q --allow-empty -m "$PWD $n"; done'
    script = f"""git init -qb main && git add . && {GIT} commit -qm Start
        git clone -q . ../upstream && (cd ../upstream && {commits}) && {commits}
        git clone -q --bare ../upstream ../server/app.git"""
    place.bare(folder, "sh", "-ec", script).run()
    return folder


def pieces(place: Place, project: Path, sizes: Sizes) -> None:
    large = [path for path in sorted(project.glob("src/**/*.*")) if path.stat().st_size > 4 * LIMIT]
    files = random.Random(0).sample(large, sizes.download_rounds)
    print(f"\nMost bytes that left in 32-byte pieces, over {len(files)} source files, with max_bytes = {LIMIT}")
    for name, encoding in ENCODINGS.items():
        script = PIECES.replace("ENCODING", encoding)
        most = max(place.boxed(project, "env", "python3", "-c", script, str(file)).figures()[0] for file in files)
        print(f"  {name:<44}{most:9.0f} bytes  {verdict(most, at_most=2 * LIMIT)}", flush=True)


def ordinary_work(place: Place, project: Path) -> None:
    print("\nWatched bytes counted in ordinary traffic")
    for name, script in WORK.items():
        # The refusal of this last request says how much had been counted before it.
        probe = f"cat src/*.rs | curl -s --data-binary @- https://{HOST}/"
        output = place.boxed(project, "sh", "-ec", f"({script})\n{probe}").run()[1]
        counted = re.search(r"(\d+) have left already", output)
        trace = place.bare(project, str(place.binary), "trace", "last", "--json").run()[1]
        requests = [event.get("verdict") for event in json.loads(trace) if event["kind"] == "http"]
        if counted is None or "allow" not in requests:
            raise SystemExit(f"{name} was not metered:\n{output}")
        held = len(requests) - requests.count("allow") - 1
        figures = f"{counted[1]:>9} bytes  {held} of {len(requests) - 1} requests held"
        print(f"  {name:<44}{figures}  {verdict(held, at_most=0)}", flush=True)


def make_sources(folder: Path, megabytes: int) -> None:
    """Files of 20 kB in which no line repeats, so that the index is as large as it gets."""
    chance = random.Random(0)
    words = [f"{chance.choice(['get', 'set', 'is', 'new'])}_{chance.getrandbits(24):x}" for _ in range(5000)]
    marks = ["(", ", ", ".", " = ", ");\n    ", ");\n    let "]
    tokens = [word + mark for word in words for mark in marks]
    for number in range(megabytes * 50):
        (folder / f"{number}.rs").write_text("".join(chance.choices(tokens, k=2000))[:20_000])


def under(place: Place, watched: str | None, command: Command) -> float:
    watch(place, watched)
    return command.milliseconds() / 1000


def upload_seconds(place: Place, watched: str | None, command: Command) -> float:
    watch(place, watched)
    return command.figures()[0]


def speed(place: Place, sizes: Sizes) -> None:
    folder, watched_mb, sent_mb = place.folder("plain"), sizes.download_mb // 10, sizes.download_mb // 5
    make_sources(place.folder("large"), watched_mb)
    start = place.boxed(folder, "true")
    times = medians({str(it): partial(under, place, it, start) for it in (None, "large")}, sizes.download_rounds)
    seconds = times["large"] - times["None"]
    print(f"\nThe meter's speed, with {watched_mb} MB watched")
    print(f"  {'indexing, added to start-up':<44}{seconds:9.2f} s  {verdict(seconds, at_most=3)}", flush=True)

    text = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    (folder / "text").write_bytes((text * (1 + sent_mb * 10**6 // len(text)))[: sent_mb * 10**6])
    upload = place.boxed(folder, "curl", "-fsS", "-T", "text", "-w", r"\nfigures %{time_total}\n", f"http://{HOST}/")
    samplers = {str(it): partial(upload_seconds, place, it, upload) for it in (None, "large")}
    times = medians(samplers, sizes.download_rounds)
    print(f"  {f'upload of {sent_mb} MB of Python, inspected':<44}{sent_mb / times['None']:9.2f} MB/s")
    print(f"  {'the same, metered':<44}{sent_mb / times['large']:9.2f} MB/s")
    scanning = sent_mb / (times["large"] - times["None"])
    print(f"  {'scanning, from the time that it adds':<44}{scanning:9.2f} MB/s  {verdict(scanning, at_least=100)}")


def measure_all(binary: Path, sizes: Sizes) -> None:
    with tempfile.TemporaryDirectory(prefix="stockade-bench-", dir="/var/tmp") as root:
        place = Place(Path(root), binary)
        with servers(place):
            project = make_project(place)
            watch(place, "project/src")
            pieces(place, project, sizes)
            watch(place, "project")
            ordinary_work(place, project)
            speed(place, sizes)
