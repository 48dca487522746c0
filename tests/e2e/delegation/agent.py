"""Delegates a goal, or makes a model call, from a shell in any box."""

import json
import os
import sys
import urllib.error
import urllib.request


def post(url: str, body: object) -> bytes:
    headers = {"Authorization": f"Bearer {os.environ['STOCKADE_RUN_TOKEN']}", "Content-Type": "application/json"}
    reply: bytes = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    return reply


if sys.argv[1] == "model":
    try:
        chat = {"model": "m", "max_tokens": 20, "messages": [{"role": "user", "content": "hi"}]}
        post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", chat)
        print("answered")
    except urllib.error.HTTPError as error:
        print(error.read().decode())
else:
    params = {"name": "stockade_delegate", "arguments": {"agent": sys.argv[1], "goal": sys.argv[2]}}
    result = json.loads(post(os.environ["STOCKADE_MCP_URL"], {"id": 1, "method": "tools/call", "params": params}))
    print(result["result"].get("structuredContent", {}).get("output", result["result"]["content"][0]["text"]))
