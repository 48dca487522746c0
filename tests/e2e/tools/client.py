"""An agent with only the standard library. For each line of its input it does one thing, and prints the outcome."""

import json
import os
import subprocess
import sys
import threading
import urllib.error
import urllib.request


def do(order):
    if "sh" in order:
        done = subprocess.run(order["sh"], shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return {"status": done.returncode, "output": done.stdout}
    body = order["body"] if isinstance(order["body"], str) else json.dumps(order["body"])
    headers = {"Authorization": f"Bearer {os.environ['STOCKADE_RUN_TOKEN']}", **order.get("headers", {})}
    request = urllib.request.Request(os.environ["STOCKADE_MCP_URL"], (body * order.get("times", 1)).encode(), headers)
    try:
        reply = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        reply = error
    text = reply.read().decode()
    return {"status": reply.status, "text": text, **(json.loads(text) if text.startswith("{") else {})}


def report(order):
    os.write(1, (json.dumps(do(order)) + "\n").encode())


for line in sys.stdin:
    threading.Thread(target=report, args=[json.loads(line)]).start()
