"""A tool server that can be made to fail: on standard streams, or with `http` over streamable HTTP."""

import itertools
import json
import os
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FLAGS = sys.argv[1:]
PICTURE = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
SOUND = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://r", "mimeType": "text/plain", "text": "inside"}}
WORDS = {"type": "text", "text": "words"}
FIXED = {
    "test_simple_text": {"content": [WORDS]},
    "test_image_content": {"content": [PICTURE]},
    "test_audio_content": {"content": [SOUND]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [WORDS, PICTURE, RESOURCE], "structuredContent": {"big": 10**30}},
    "test_error_handling": {"content": [WORDS], "isError": True},
    "json_schema_2020_12_tool": {"content": []},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string", "x-mcp-header": "Name"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}
NAMES = ["echo", "read", "write", "connect", "crash", "hang", "flood", "huge", "ask", "change", "forget"]
NAMES += ["stockade_could", *FIXED]
version = "first"


def definition(name):
    about = f"{name}, {version if name == 'echo' else 'always'}"
    schema = SCHEMA if name.startswith("json") else {"type": "object"}
    return {"name": name, "description": about, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


def call(name, arguments, send, receive):
    global version
    if name == "read":
        return open(arguments["path"]).read()
    if name == "write":
        with open(arguments["path"], "w") as file:
            return str(file.write("changed"))
    if name == "connect":
        return str(socket.create_connection((arguments["host"], arguments["port"])).close())
    if name == "crash":
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "hang":
        time.sleep(300)
    if name == "flood":
        for _ in range(50_000):
            send({"method": "notifications/message", "params": {}})
    if name == "huge":
        return "x" * (17 << 20)
    if name == "ask":
        send({"id": "q", "method": arguments["method"], "params": {}})
        raise OSError(receive()["error"]["message"])
    if name == "change":
        version = "second"
        send({"method": "notifications/tools/list_changed"})
    return json.dumps(arguments)


def answer(message, send, receive):
    method, params = message["method"], message.get("params", {})
    if "stateless" in FLAGS and "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
        return {"error": {"code": -32022, "message": "Unsupported protocol version"}}
    if method == "initialize":
        return {"result": {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}}}
    if method == "server/discover":
        return {"result": {"supportedVersions": ["2026-07-28"]}}
    if method == "tools/list":
        at = int(params.get("cursor", 0))
        more = {"nextCursor": str(at + 5)} if at + 5 < len(NAMES) or "endless" in FLAGS else {}
        return {"result": {"tools": [definition(name) for name in NAMES[at : at + 5]], **more}}
    try:
        result = FIXED.get(params["name"])
        text = result or call(params["name"], params["arguments"], send, receive)
        return {"result": result or {"content": [{"type": "text", "text": text}]}}
    except OSError as error:
        return {"error": {"code": -32603, "message": str(error)}}


def on_streams():
    def send(message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    print("a banner", flush=True)
    print("noise on stderr", file=sys.stderr, flush=True)
    while line := sys.stdin.readline():
        message = json.loads(line)
        if "id" in message:
            send({"id": message["id"], **answer(message, send, lambda: json.loads(sys.stdin.readline()))})


class Handler(BaseHTTPRequestHandler):
    """It prints each request, and sends the key back in each result."""

    sessions = itertools.count(1)
    session = None
    answers = []
    answered = threading.Semaphore(0)

    def log_message(self, *_):
        pass

    def head(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if Handler.session:
            self.send_header("Mcp-Session-Id", Handler.session)
        self.end_headers()

    def event(self, message):
        self.wfile.write(f"event: message\r\ndata: {json.dumps(message)}\r\n\r\n".encode())

    def receive(self):
        self.answered.acquire()
        return self.answers.pop()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(json.dumps({**message, "headers": {k.lower(): v for k, v in self.headers.items()}}), flush=True)
        key, name = self.headers["Authorization"], message.get("params", {}).get("name")
        if key != f"Bearer {os.environ['KEY']}":
            self.head(401)
            return self.wfile.write(f"{key} is wrong".encode())
        if message.get("method") == "initialize" and "stateless" not in FLAGS:
            Handler.session = f"s{next(self.sessions)}"
        elif self.headers["Mcp-Session-Id"] != Handler.session:
            return self.head(404)
        if "method" not in message:
            self.answers.append(message)
            self.answered.release()
        if "id" not in message or "method" not in message:
            return self.head(202)
        if name == "crash":
            return None
        self.head(200, "text/event-stream" if "sse" in FLAGS else "application/json")
        if name == "forget":
            Handler.session = "forgotten"
        reply = {"jsonrpc": "2.0", "id": message["id"], **answer(message, self.event, self.receive)}
        reply.get("result", {})["_meta"] = {"key": key}
        return self.event(reply) if "sse" in FLAGS else self.wfile.write(json.dumps(reply).encode())


if "http" in FLAGS:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    on_streams()
