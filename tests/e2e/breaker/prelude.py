"""What the scripts of the breaker's, the meter's and the approvals' tests share. The script follows it."""

import http.client
import json
import os
import socket
import ssl
import urllib.error
import urllib.request


def say(*words):
    print(*words, flush=True)


def attempt(action, *arguments):
    try:
        return action(*arguments)
    except (OSError, http.client.HTTPException):
        return "failed"


def fetch(url, body=None, headers=None):
    """Through the proxy. Gives the status and the text."""
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers or {}))
    except urllib.error.HTTPError as error:
        reply = error
    except (OSError, http.client.HTTPException) as error:
        return "failed", str(error)
    return reply.status, reply.read().decode()


def connect(host):
    """A direct HTTPS connection, which is kept between requests."""
    connection = http.client.HTTPSConnection(host)
    connection.connect()
    return connection


def post(connection, path, body):
    connection.request("POST", path, body)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def websocket(host):
    """The stream, and the reply's status."""
    stream = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443)), server_hostname=host)
    stream.sendall(f"GET /ws HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := stream.recv(1)):
        head += byte
    return stream, int(head[9:12])


def echo(stream, data):
    """Whether the far side has `data`, as its echo shows."""
    stream.sendall(data)
    heard = b""
    while data not in heard and (more := stream.recv(4096)):
        heard += more
    return "echoed" if data in heard else "failed"


def local(url, body=None):
    """To the gateway, with the run's token."""
    headers = {"Authorization": "Bearer " + os.environ["STOCKADE_RUN_TOKEN"], "Content-Type": "application/json"}
    return fetch(url, body and json.dumps(body).encode(), headers | {"Accept": "application/json"})


def model(text, path="chat/completions", **more):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]} | more
    return local(f"{os.environ['OPENAI_BASE_URL']}/{path}", body)


def tool(name, **arguments):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return local(os.environ["STOCKADE_MCP_URL"], call)[1]
