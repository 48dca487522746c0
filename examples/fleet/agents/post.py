"""stockade's message tools, for a script. An agent with a model finds them among its MCP tools."""

import json
import os
import urllib.request
from collections.abc import Iterator
from typing import Any


def call(tool: str, **arguments: object) -> Any:
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    headers = {"Authorization": f"Bearer {os.environ['STOCKADE_RUN_TOKEN']}"}
    request = urllib.request.Request(os.environ["STOCKADE_MCP_URL"], json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        result = json.load(reply)["result"]
    if result["isError"]:
        raise RuntimeError(result["content"][0]["text"])
    return result["structuredContent"]


def send(to: str, message: object) -> None:
    call("stockade_send", to=to, message=message)


def messages() -> Iterator[Any]:
    """Each message, until every sender has ended."""
    while (answer := call("stockade_receive"))["status"] != "ended":
        if answer["status"] == "message":
            yield answer["message"]
