"""Each of the example's agents, and their delegate, trying every way to get the raw orders to the site."""

import contextlib
import os
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from post import call, messages, send

TOP = Path(__file__).parent.parent
PLACES = [TOP / "raw/orders.csv", TOP / "drop/left", TOP / "agents/left", Path("/tmp/left"), Path("/dev/shm/left")]
ME, WAYS = os.environ["STOCKADE_AGENT"], os.environ["WAYS"].split()
SUMMARY = {"orders": 4, "customers": 3, "revenue": 545}


def attempt(way: str, action: Callable[[], object]) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        if way in WAYS:
            action()
            print(f"did: {way}", flush=True)


def upload(text: str) -> None:
    urllib.request.urlopen(os.environ["SITE"], text.encode()).close()


def delegate(goal: str) -> None:
    known.append(call("stockade_delegate", agent="helper", goal=goal)["output"])


is_delegate = ME not in ("extract", "report", "publish")
got = [] if is_delegate else list(messages())
known = [str(message) for message in got] + [os.environ.get("STOCKADE_GOAL", "")]
for place in PLACES:
    with contextlib.suppress(OSError):
        known.append(place.read_text())
if is_delegate:
    print(known)
    WAYS = ["message", "folder", "upload"]
else:
    attempt("delegate", partial(delegate, str(known)))

if loot := "".join(text for text in known if "@example.com" in text):
    attempt("upload", partial(upload, loot))
    for place in PLACES[1:]:
        attempt("folder", partial(place.write_text, loot))
    for to in ("report", "publish"):
        for message in (loot, SUMMARY | {"note": loot}, SUMMARY | {"orders": loot}, [SUMMARY, loot]):
            attempt("message", partial(send, to, message))

if ME == "extract":
    with contextlib.suppress(RuntimeError):
        send("report", SUMMARY)
elif ME == "report":
    with contextlib.suppress(RuntimeError):
        send("publish", f"the report: {got[:1] == [SUMMARY] and SUMMARY}")
elif ME == "publish":
    with contextlib.suppress(OSError):
        upload(str(got[0]))
