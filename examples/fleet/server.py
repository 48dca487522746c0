"""Stands in for the web site: prints what is posted to it."""

from http.server import BaseHTTPRequestHandler, HTTPServer


class Site(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        print("the site got", self.rfile.read(int(self.headers["Content-Length"])), flush=True)
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", 8471), Site).serve_forever()
