"""Much ordinary work. Each function says what it did, and `run.py` then looks for what is left over."""

import os

from scene import finish, kilobytes, reap, wait_until


def runs_in_a_row(scene):
    count = scene.size(30, 10_000)
    for _ in range(count):
        finish(scene.start("true"), 0)
        reap()
    runs = scene.runs()
    assert len({run["id"] for run in runs}) == count
    assert {run["state"] for run in runs} == {"exited"}
    scene.record_opens()
    return f"{count} runs"


def boxes_at_once(scene):
    count = scene.size(6, 100)
    script = """
link = tunnel()
print(echo(link, b"up").decode(), model("hi").status, flush=True)
sys.stdin.read()
print(echo(link, b"still").decode())
"""
    boxes = [scene.python(script) for _ in range(count)]
    for box in boxes:
        assert (line := box.stdout.readline()) == "up 200\n", line + finish(box, 0)
    assert [run["state"] for run in scene.runs()] == ["running"] * count
    for box in boxes:
        assert finish(box, 0) == "still\n"
    for run in scene.runs():
        scene.record_opens(run["id"])
    return f"{count} boxes"


def connections_in_one_box(scene):
    count, waves = scene.size(60, 1000), scene.size(3, 10)
    box = scene.python(f"""
for line in sys.stdin:
    links = [(direct, tunnel)[number % 2]() for number in range({count})]
    for number, link in enumerate(links):
        assert echo(link, b"%d" % number) == b"%d" % number
    print("open", flush=True)
    input()
    for link in links:
        link.close()
""")
    held = []
    for _ in range(waves):
        print(file=box.stdin, flush=True)
        assert box.stdout.readline() == "open\n", finish(box, 0)
        assert len(scene.server.open) == count
        print(file=box.stdin, flush=True)
        wait_until("the server's side of each connection to close", lambda: not scene.server.open)
        wait_until("the supervisor to close its own", lambda: len(os.listdir(f"/proc/{box.pid}/fd")) < 60)
        held.append(kilobytes(f"/proc/{box.pid}/status", "RssAnon"))
    finish(box, 0)
    assert held[-1] < held[0] * 1.25 + 1024, f"the supervisor's memory grew from wave to wave: {held} kB"
    scene.record_opens()
    return (
        f"{waves} waves of {count} connections; {held[0]} kB of own memory after the first, {held[-1]} after the last"
    )


ALL = [runs_in_a_row, boxes_at_once, connections_in_one_box]
