import os
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

notes = {}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b""):
        self.send_response(status)
        if status != 204:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/health":
            self.reply(200, b"ok")
        elif self.path in notes:
            self.reply(200, notes[self.path])
        else:
            self.reply(404)

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not re.fullmatch("/notes/[A-Za-z0-9]+", self.path):
            self.reply(404)
            return
        status = 204 if self.path in notes else 201
        notes[self.path] = body
        self.reply(status)

    def do_DELETE(self):
        self.reply(404 if notes.pop(self.path, None) is None else 204)


# The port is open before the parent exits, so the caller need not poll for it.
server = ThreadingHTTPServer(("127.0.0.1", 8080), Handler)
if os.fork() == 0:
    os.setsid()
    server.serve_forever()
