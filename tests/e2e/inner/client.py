"""Sends the supervisor a request that nothing has resolved: FIELDS as JSON, then the command."""

import contextlib
import json
import os
import shutil
import socket
import sys

fields, command = json.loads(sys.argv[1]), sys.argv[2:]
program = os.path.realpath(shutil.which(command[0]) or command[0])
streams = [os.open(fields.pop("input"), os.O_PATH) if "input" in fields else 0, 1, 2]
request = {"command": [{"plain": word} for word in command], "program": program, "file": program, "cwd": "/"}
supervisor = socket.socket(socket.AF_UNIX)
supervisor.connect("/dev/.stockade/run")
socket.send_fds(supervisor, [b"\0"], streams)
with contextlib.suppress(BrokenPipeError):
    supervisor.sendall(json.dumps(request | fields).encode() + b"\n")
reply = json.loads(supervisor.recv(1 << 16))
print(reply["words"] or "")
sys.exit(reply["status"])
