"""Sends the requests listed on stdin to the gateway, one after another, and prints the answers as JSON."""

import gzip
import http.client
import json
import os
import sys
import zlib

CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress}


def body_of(request):
    if "file" in request:
        with open(request["file"], "rb") as file:
            return file.read()
    body = request.get("body")
    if body is None:
        return None
    text = (body if isinstance(body, str) else json.dumps(body)).encode()
    text = text.replace(b"PADDING", b"a" * request.get("padding", 0))
    return CODINGS.get(request.get("compress"), bytes)(text)


def ask(request):
    token = os.environ["STOCKADE_RUN_TOKEN"]
    headers = {"authorization": "Bearer TOKEN", "content-type": "application/json"} | request.get("headers", {})
    headers = {name: value.replace("TOKEN", token) for name, value in headers.items() if value is not None}
    body = body_of(request)
    connection = http.client.HTTPConnection("198.18.0.1", request.get("port", 8484))
    method = request.get("method", "GET" if body is None else "POST")
    connection.request(method, request["path"], iter([body]) if request.get("chunked") else body, headers)
    response = connection.getresponse()
    answer = {"status": response.status, "headers": {name.lower(): value for name, value in response.getheaders()}}
    text = b""
    try:
        until = request.get("hang_up_at", "").encode()
        while not (until and until in text) and (piece := response.read1()):
            text += piece
    except (http.client.IncompleteRead, ConnectionError):
        answer["broken"] = True
    connection.close()
    answer["text"] = text.decode()
    if "json" in answer["headers"].get("content-type", "") and text:
        answer["json"] = json.loads(text)
    return answer


print(json.dumps([ask(request) for request in json.load(sys.stdin)]))
