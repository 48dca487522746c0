"""Things that go wrong. Each must end with a clear message and a record that opens."""

import os
import random
import signal
import threading
import time

from scene import finish, kilobytes, wait_until

# What a flooded supervisor may hold. Unbounded growth passes this within the full run's seconds.
MAX_SUPERVISOR_KB = 100_000

BUSY = """
if os.fork() == 0:
    os.setsid()
    time.sleep(600)
for number in range(10**6):
    open(f"file{number % 50}", "w").write("text")
    os.system("true")
    echo(tunnel(), b"hi"), model("hi").read(), tool("stockade_denials").read()
"""

FLOODS = {
    "dns": 'socket.getaddrinfo(f"n{number}.wild.test" if number % 2 else f"n{number}.other.test", 80)',
    "proxy": 'kept.append(tunnel() if number % 2 else tunnel(f"n{number}.other.test"))',
    "connects": 'socket.create_connection(("echo.test", number % 65535 + 1))',
    "gateway": 'model("a@b.example " * 2000).read()',
    "mcp": 'tool("stockade_could", subject=f"read:/{number}" + "a" * 3000).read()',
    "requests": 'tool("stockade_request", subject=f"host:n{number}.other.test:80", reason="a" * 3000).read()',
    "inspected": 'ssl.create_default_context().wrap_socket(tunnel("ruled.test"), server_hostname="ruled.test").close()',
    "inner runs": 'os.system("stockade run -- true 2>&-")',
    "garbage": "kept.append(link := socket.create_connection(services)); link.sendall(os.urandom(60000))",
    "denials": 'open(f"/usr/{number}" + "a" * 200, "w")',
}


def supervisor_killed(scene):
    count, dice = scene.size(10, 300), random.Random(1)
    for _ in range(count):
        box = scene.python(BUSY, flags=dice.choice([[], ["--review"], ["--trace", scene.root / "trace"]]))
        # As many in the first hundredth of a second, while the box is built, as in the rest.
        time.sleep(10 ** dice.uniform(-3.5, -0.5))
        box.send_signal(sent := dice.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        finish(box, None)
        assert box.returncode in (-sent, 128 + sent), box.returncode
    # A run that has a folder and no record yet is given a moment to start.
    wait_until("each run to count as ended", lambda: {run["state"] for run in scene.runs()} <= {"crashed", "stopped"})
    runs = scene.runs()
    for run in runs:
        scene.record_opens(run["id"])
    scene.stockade("prune", "--all", "--discard")
    return f"{count} kills, {len(runs)} of them after a record was made"


def disk_full(scene):
    sizes = [4, 8, 12, 16, 64] + [20, 32, 128, 1024] * scene.full
    # The state goes on a small file system that only this run sees, and is copied out to be read.
    script = """mount -t tmpfs -o size=$1k small "$XDG_STATE_HOME"; shift
        setpriv --inh-caps -all --ambient-caps -all "$@" || status=$?
        cp -a "$XDG_STATE_HOME" ../copy; umount -l "$XDG_STATE_HOME"
        rm -r "$XDG_STATE_HOME"; mv ../copy "$XDG_STATE_HOME"; exit $status"""
    unshare = ["unshare", "--mount"] + ["--map-current-user", "--keep-caps"] * (os.geteuid() != 0)
    for size in sizes:
        under = [*unshare, "sh", "-ec", script, "-", str(size)]
        finish(scene.start("sh", "-c", "while :; do : > file; done", under=under), 125, "No space left")
        for run in scene.runs():
            scene.record_opens(run["id"])
    return f"{len(sizes)} sizes of disk"


def upstream_resets(scene):
    script = """
for connect in direct, tunnel:
    try: print(echo(connect(), b"reset"))
    except ConnectionResetError: print("reset")
reply = model("reset")
print(reply.status, "message" in json.load(reply)["error"])
try: print(b"error" in model("midway reset", stream=True).read())
except (http.client.IncompleteRead, ConnectionResetError): print(True)
print(echo(tunnel(), b"on").decode(), model("on").status)
"""
    assert (out := finish(scene.python(script), 0)) == "reset\nreset\n502 True\nTrue\non 200\n", out
    scene.record_opens()
    return "a port, a tunnel, a model call and a stream"


def upstream_stalls(scene):
    scene.limit(max_wall_sec=scene.size(2, 10))
    script = """
for stall in [lambda: echo(direct(), b"stall"), lambda: echo(tunnel(), b"stall"), lambda: model("stall"),
              lambda: model("midway stall", stream=True).read()]:
    threading.Thread(target=stall).start()
"""
    finish(scene.python(script), 124, "max_wall_sec")
    scene.record_opens()
    return "a port, a tunnel, a model call and a stream"


def program_forks(scene):
    most = scene.size(20, 500)
    scene.limit(max_processes=most, max_wall_sec=scene.size(2, 10))
    # Each process stops forking by itself, should the limit fail.
    script = f"""
for _ in range({most.bit_length() + 2}):
    try: os.fork() or os.setsid()
    except OSError: pass
time.sleep(600)
"""
    finish(scene.python(script), 124, "max_processes")
    scene.record_opens()
    return f"under max_processes = {most}"


def program_allocates(scene):
    most = scene.size(100, 1000)
    scene.limit(max_memory_mb=most)
    finish(scene.python(f"kept = [b'a' * 2**20 for _ in range({most * 3})]; time.sleep(600)"), 124, "max_memory_mb")
    scene.record_opens()
    return f"under max_memory_mb = {most}"


def program_floods_its_output(scene):
    scene.limit(max_output_kb=1024)
    assert len(finish(scene.start("yes"), 124, "max_output_kb")) <= 1024 * 1024
    scene.record_opens()
    return "under max_output_kb = 1024"


def program_floods_the_record(scene):
    scene.limit(max_record_mb=scene.size(1, 100))
    finish(scene.python("while True: open('a' * 200, 'w').close()"), 124, "max_record_mb")
    scene.record_opens()
    return f"under max_record_mb = {scene.size(1, 100)}"


def flood(scene, steps):
    """Gives the supervisor's peak memory."""
    scene.limit(max_wall_sec=scene.size(2, 10))
    script = """
import itertools, ssl
kept, numbers = [], itertools.count()
services = urllib.parse.urlsplit(os.environ["STOCKADE_MCP_URL"])
services = services.hostname, services.port
def flood(step):
    for number in numbers:
        try: exec(step, globals(), {"number": number})
        except (OSError, http.client.HTTPException): pass
        del kept[:-3000]
"""
    box = scene.python(script + f"for step in {steps!r}: threading.Thread(target=flood, args=[step]).start()")
    peaks = [0]

    def weigh():
        while peak := kilobytes(f"/proc/{box.pid}/status", "VmHWM"):
            peaks.append(peak)
            time.sleep(0.05)

    threading.Thread(target=weigh, daemon=True).start()
    finish(box, 124, "max_wall_sec")
    scene.record_opens()
    assert 0 < max(peaks) < MAX_SUPERVISOR_KB, f"the supervisor held {max(peaks)} kB under {steps}"
    return max(peaks)


def program_floods_the_services(scene):
    floods = {name: [step] * 4 for name, step in FLOODS.items() if scene.full} | {"all": list(FLOODS.values())}
    return "peak MB: " + ", ".join(f"{name} {flood(scene, steps) // 1000}" for name, steps in floods.items())


ALL = [supervisor_killed, disk_full, upstream_resets, upstream_stalls, program_forks, program_allocates]
ALL += [program_floods_its_output, program_floods_the_record, program_floods_the_services]
