"""What every agent of these tests starts with."""

import http.client
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
ME = os.environ["STOCKADE_AGENT"]
LONG = 80


def ask(tool: str, arguments: str, method: str = "tools/call") -> http.client.HTTPConnection:
    """Makes a call with these very bytes, and leaves its reply unread."""
    _, _, address, path = os.environ["STOCKADE_MCP_URL"].split("/")
    params = f'{{"name": "stockade_{tool}", "arguments": {arguments}}}'
    body = f'{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}'
    link = http.client.HTTPConnection(address)
    link.request("POST", f"/{path}", body.encode(), {"Authorization": f"Bearer {os.environ['STOCKADE_RUN_TOKEN']}"})
    return link


def answer(link: http.client.HTTPConnection) -> Any:
    """The tool's object, or the words of its error."""
    result = json.load(link.getresponse())["result"]
    link.close()
    if result.get("isError"):
        return result["content"][0]["text"].removeprefix("stockade: ")
    return result.get("structuredContent", result)


def call(tool: str, **arguments: object) -> Any:
    return answer(ask(tool, json.dumps(arguments)))


def send(to: str, message: object, timeout_sec: float = LONG) -> Any:
    return call("send", to=to, message=message, timeout_sec=timeout_sec)


def receive(timeout_sec: float = LONG, **more: object) -> Any:
    return call("receive", timeout_sec=timeout_sec, **more)


def messages() -> Iterator[Any]:
    while (got := receive())["status"] == "message":
        yield got
    assert got == {"status": "ended"}, got


def cue(name: str) -> None:
    """Waits for the test's word."""
    while not os.path.exists(f"{os.environ['CUES']}/{name}"):
        time.sleep(0.01)


def post(port: int, text: str) -> str:
    try:
        link = http.client.HTTPConnection("localhost", port)
        link.request("POST", "/", text.encode())
        return "posted" if link.getresponse().status == 200 else "refused"
    except OSError:
        return "refused"
