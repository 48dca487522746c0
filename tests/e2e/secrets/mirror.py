"""An HTTPS server that hands a request's token back in every way it can.

Usage: mirror.py FOLDER. FOLDER holds cert.pem and key.pem, and gains `requests`, a JSON line for each.
"""

import base64
import gzip
import hashlib
import html
import json
import os
import ssl
import sys
import threading
import time
import urllib.parse
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FOLDER = sys.argv[1]
RESUME = threading.Event()


class Mirror(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.answer
        raise AttributeError(name)

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "headers": headers, "body": body.decode()}
        with open(f"{FOLDER}/requests", "a") as log:
            log.write(json.dumps(seen) + "\n")
        self.token = headers.get("x-token", "").encode()
        getattr(self, "on_" + self.path.split("?")[0].split("/")[1], self.on_echo)()

    def reply(self, body, status=200, reason=None, **headers):
        self.send_response(status, reason)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, pieces, trailer=b"", **headers):
        self.send_response(200)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(0.002)
        self.wfile.write(b"0\r\n%s\r\n" % trailer)

    def on_echo(self):
        self.reply(f"{self.path}\n{self.headers}".encode())

    def on_ok(self):
        self.reply(b"ok")

    def on_locked(self):
        self.reply(b"", 401)

    def on_head(self):
        token = self.token.decode()
        self.reply(b"", 200, token, X_Seen=token, **{"X-" + (token if token.isalnum() else "Odd"): "1"})

    def on_redirect(self):
        self.reply(b"", 302, Location="https://other.test/ok?" + self.path.split("?")[1])

    def on_forms(self):
        token = self.token.decode()
        forms = [urllib.parse.quote(token), urllib.parse.quote_plus(token), html.escape(token)]
        forms += [json.dumps(token), json.dumps(token).replace("/", "\\/")]
        for encode in base64.b64encode, base64.urlsafe_b64encode:
            forms += [encode(b"." * count + self.token + b"...").decode() for count in range(3)]
        self.reply("\n".join(forms).encode())

    def on_split(self):
        text = b"<%s>" % self.token
        self.stream([text[:12], text[12:20], text[20:]], b"X-Late: %s\r\n" % self.token, Trailer="X-Late")

    def on_gzip(self):
        self.reply(gzip.compress(b"<%s>" % self.token), Content_Encoding="gzip")

    def on_deflate(self):
        self.reply(zlib.compress(b"<%s>" % self.token), Content_Encoding="deflate")

    def on_dribble(self):
        packed = gzip.compress(b"<%s" % self.token[:9]) + gzip.compress(b"%s>" % self.token[9:])
        self.stream([packed[at : at + 7] for at in range(0, len(packed), 7)], Content_Encoding="gzip")

    def on_bomb(self):
        self.stream([gzip.compress(bytes(3_000_000) + self.token)], Content_Encoding="gzip")

    def on_nothing(self):
        self.stream([], Content_Encoding="gzip")

    def on_stored(self):
        with open(f"{FOLDER}/stored.gz", "rb") as file:
            self.reply(file.read(), Content_Encoding="gzip")

    def on_brotli(self):
        self.reply(self.token, Content_Encoding="br")

    def on_range(self):
        text = b"." * 500 + self.token + b"," * 500
        names = "X-Ms-Range", "Range", "Request-Range", "X-Own-Range"
        asked = next((self.headers[name] for name in names if name in self.headers), None)
        if not asked:
            return self.reply(text)
        first, last = asked.removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(text) - int(last))
        end = min(len(text), int(last) + 1) if first and last else len(text)
        self.reply(text[start:end], 206, Content_Range=f"bytes {start}-{end - 1}/{len(text)}")

    def on_rows(self):
        rows = self.headers["Range"] + "/99"
        self.reply(gzip.compress(b"<%s>" % self.token), 206, Content_Range=rows, Content_Encoding="gzip")

    def on_events(self):
        """The second event comes only once the client has asked for /resume."""
        packer = zlib.compressobj(wbits=31)
        packed = "gzip" in self.headers["Accept-Encoding"]

        def events():
            for event in b"data: %s\n\n" % self.token[:3], b"data: %s\n\n" % self.token:
                yield packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if packed else event
                RESUME.wait()
            RESUME.clear()
            yield packer.flush() if packed else b"\n"

        coding = "gzip" if packed else "identity"
        self.stream(events(), Content_Type="text/event-stream", Content_Encoding=coding)

    def on_prompt(self):
        def pieces():
            yield b"> " + self.token[:2]
            RESUME.wait()
            yield self.token[2:]

        self.stream(pieces())

    def on_resume(self):
        RESUME.set()
        self.reply(b"")

    def on_socket(self):
        key = self.headers["Sec-WebSocket-Key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key).digest())
        head = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"

        def frame(first, payload):
            size = bytes([len(payload)]) if len(payload) < 126 else b"\x7f" + len(payload).to_bytes(8)
            return bytes([first]) + size + payload

        if "?" in self.path:
            # As many empty frames as the query says, in the middle of the token.
            empty = frame(0, b"") * int(self.path.split("?")[1])
            self.close_connection = True
            self.wfile.write(head % accept + frame(0x01, self.token[:9]) + empty + frame(0x80, self.token[9:]))
            return
        self.wfile.write(head % accept + frame(0x81, self.token))
        self.wfile.write(frame(0x01, self.token[:9]) + frame(0x89, self.token) + frame(0, b""))
        self.wfile.write(frame(0x80, self.token[9:]) + frame(0x82, bytes(70_000) + self.token))
        # The pong, and then the client's word that it has read all.
        for _ in range(2):
            self.rfile.read(4 + (self.rfile.read(2)[1] & 0x7F))
        self.wfile.write(frame(0x88, b"\x03\xe8" + self.token))
        self.rfile.read(2)
        self.close_connection = True


server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{FOLDER}/cert.pem", f"{FOLDER}/key.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
os.write(1, b"port %d\n" % server.server_port)
server.serve_forever()
