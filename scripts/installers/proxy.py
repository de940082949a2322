"""An HTTPS proxy on loopback that answers for the hosts in `offers`, and refuses all others.

As a program, it prints the variables that lead drydock to it as a line of JSON, and serves until
its input ends.
"""

from __future__ import annotations

import json
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from . import offers

# These are reached as they always are.
DIRECT = "127.0.0.1,localhost,pypi.org,files.pythonhosted.org,conda.anaconda.org"


class Proxy(NamedTuple):
    """A running proxy."""

    url: str
    authority: Path
    requests: list[str]

    def variables(self) -> dict[str, str]:
        """What leads a program to it, and makes the program trust it."""
        trust = str(self.authority)
        return {"https_proxy": self.url, "no_proxy": DIRECT, "NODE_EXTRA_CA_CERTS": trust}


@contextmanager
def serving() -> Iterator[Proxy]:
    """Serves for the length of a block."""
    requests: list[str] = []
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_CONNECT(self) -> None:
            requests.append(self.path)
            if self.path.removesuffix(":443") not in offers.HOSTS:
                self.send_error(403)
                return
            self.send_response(200)
            self.end_headers()
            with tls.wrap_socket(self.connection, server_side=True) as inside:
                Handler(inside, self.client_address, self.server)
            self.close_connection = True

        def do_GET(self) -> None:
            requests.append(self.path)
            found = offers.find(f"https://{self.headers['Host']}{unquote(self.path)}")
            if found is None:
                self.send_error(404)
                return
            content = found.read_bytes() if isinstance(found, Path) else found
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with tempfile.TemporaryDirectory() as name, server:
        folder = Path(name)
        _make_certificates(folder)
        tls.load_cert_chain(folder / "server.pem", folder / "server.key")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Proxy(f"http://127.0.0.1:{server.server_port}", folder / "ca.pem", requests)
        finally:
            server.shutdown()


def _make_certificates(folder: Path) -> None:
    def make(name: str, *options: str) -> None:
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    make("ca")
    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in offers.HOSTS)
    extensions = ["-addext", names, "-addext", "basicConstraints=CA:FALSE"]
    make("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)


if __name__ == "__main__":
    with serving() as proxy:
        print(json.dumps(proxy.variables()), flush=True)
        sys.stdin.read()
