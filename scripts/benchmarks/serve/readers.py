"""Times reads of the leaderboard, and of a bare server as the floor. Each has its own process."""

from __future__ import annotations

import asyncio
import multiprocessing
import signal
import socket
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from ..harnesses import BenchError
from .connection import HOST, NO_ANSWER, get

LEADERBOARD = "/api/v1/leaderboard"
READS_A_SECOND = 50
_TIMEOUT_SEC = 60


class Read(NamedTuple):
    """One read on a new connection. Its `status` is None if it got no whole answer."""

    began: float
    seconds: float
    status: int | None


class Readers:
    """Starts reads at a fixed rate, so that a slow answer does not put off the reads after it."""

    def __init__(self, port: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        with socket.create_server((HOST, 0)) as bare, other_end:
            ports = (port, bare.getsockname()[1])
            self._processes = [
                context.Process(target=_serve_bytes, args=(bare,)),
                context.Process(target=_read, args=(*ports, other_end)),
            ]
            for process in self._processes:
                process.start()

    def wait_until_reading(self) -> None:
        self._receive()

    def stop(self) -> tuple[list[Read], list[Read]]:
        """The reads of the leaderboard, and those of the bare server."""
        self._pipe.send(None)
        return self._receive()

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def _receive(self) -> tuple[list[Read], list[Read]]:
        try:
            board, bare = self._pipe.recv()
        except EOFError:
            raise BenchError("the process that reads the leaderboard has died") from None
        return board, bare


def _serve_bytes(listener: socket.socket) -> None:
    """Answers `GET /N` with N bytes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        with client, suppress(OSError, IndexError):
            size = int(client.recv(4096).split()[1][1:])
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (size, bytes(size)))


def _read(port: int, bare_port: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    asyncio.run(_read_until_told(port, bare_port, pipe))


async def _read_until_told(port: int, bare_port: int, pipe: Connection) -> None:
    board: list[Read] = []
    bare: list[Read] = []
    board_bytes = 0

    async def read(reads: list[Read], port: int, path: str) -> None:
        nonlocal board_bytes
        began = time.time()
        status = None
        with suppress(*NO_ANSWER, asyncio.TimeoutError):
            status, body = await asyncio.wait_for(get(port, path), _TIMEOUT_SEC)
            if path == LEADERBOARD:
                board_bytes = len(body)
        reads.append(Read(began, time.time() - began, status))

    await read([], bare_port, "/0")
    pipe.send((board, bare))
    running: set[asyncio.Task[None]] = set()
    due = time.time()
    while not pipe.poll():
        for turn in ((board, port, LEADERBOARD), (bare, bare_port, f"/{board_bytes}")):
            task = asyncio.create_task(read(*turn))
            running.add(task)
            task.add_done_callback(running.discard)
            due += 1 / READS_A_SECOND / 2
            await asyncio.sleep(due - time.time())
    await asyncio.gather(*running)
    pipe.send((board, bare))
