"""Calls a model, uses two tools, tries a host, and writes down what it got."""

import json
import os
import urllib.error
import urllib.request


def post(url, body):
    headers = {"Authorization": f"Bearer {os.environ['STOCKADE_RUN_TOKEN']}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)


def tool(name, **arguments):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return post(os.environ["STOCKADE_MCP_URL"], call)["result"]["content"][0]["text"]


question = {"model": "small", "messages": [{"role": "user", "content": os.environ["STOCKADE_GOAL"]}]}
answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", question)["choices"][0]["message"]["content"]
print("the model answered", flush=True)
print(tool("read", path=os.environ["NOTES"]), flush=True)
print(tool("echo", approved="yes"), flush=True)
try:
    urllib.request.urlopen("http://undeclared.test/")
except urllib.error.HTTPError as refusal:
    print("refused with", refusal.code)
with open("answer.txt", "w") as file:
    file.write(answer + "\n")
