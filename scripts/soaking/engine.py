"""The container engine, and a proxy to it that only the soak's own drydock uses."""

from __future__ import annotations

import os
import socket
import subprocess
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


class SoakError(Exception):
    """The soak cannot go on."""


def docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=300)


def containers(pids: Collection[int], *flags: str) -> list[str]:
    """The containers of these drydock processes, among those that `docker ps FLAGS` lists."""
    listed = docker("ps", *flags, "--format", '{{.ID}} {{.Label "drydock.owner"}}')
    if listed.returncode:
        raise SoakError(f"docker ps failed: {listed.stderr.strip()}")
    machine = os.uname().nodename
    with suppress(OSError):
        machine += os.readlink("/proc/self/ns/pid")
    owners = {f"{machine}/{pid}" for pid in pids}
    rows = (line.partition(" ") for line in listed.stdout.splitlines())
    return [container for container, _, owner in rows if owner in owners]


class Proxy:
    def __init__(self, path: Path) -> None:
        host = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}").stdout.strip()
        if not host.startswith("unix://"):
            raise SoakError(f"the soak needs an engine on a Unix socket, not {host!r}")
        self.host = f"unix://{path}"
        self._engine = host.removeprefix("unix://")
        self._down = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._open: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(256)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Ends every open connection."""
        for end in self._open.copy():
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def go_down(self, seconds: float) -> None:
        """Ends every connection, and hangs up on new ones for a while."""
        self._down = True
        self.cut()
        time.sleep(seconds)
        self._down = False

    def hang(self, seconds: float) -> None:
        """Passes nothing on for a while."""
        self._flowing.clear()
        time.sleep(seconds)
        self._flowing.set()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server:
            if self._down:
                return
            server.connect(self._engine)
            self._open.update((client, server))
            requests = threading.Thread(
                target=self._forward, args=[client, server, socket.SHUT_WR], daemon=True
            )
            requests.start()
            self._forward(server, client, socket.SHUT_RDWR)
            requests.join()
            self._open.difference_update((client, server))

    def _forward(self, source: socket.socket, sink: socket.socket, ending: int) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(ending)
