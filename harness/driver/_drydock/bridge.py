"""The JSON-RPC client.

The client has no thread or event loop of its own. Every loop that makes a call watches the streams,
and the first to wake delivers the answers to all callers. A call therefore works even while another
loop is blocked.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import threading
import weakref
from binascii import a2b_base64, b2a_base64
from collections import deque
from contextlib import suppress
from typing import Any

from .process import exit_on_disconnect

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 32 << 20
# drydock stops reading at 64 calls in flight. The last slot is reserved for `start` and `finish`,
# which are answered at once.
MAX_IN_FLIGHT = 63
# The error codes for not found, permission denied, and any other operating system error.
SYSTEM_ERRORS = (1, 2, 3)
INVALID_PARAMS = -32602

_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class BridgeError(RuntimeError):
    """A call that drydock refused."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def encode_bytes(data: bytes) -> Json:
    """Converts bytes to the bridge's base64 form."""
    return {"base64": b2a_base64(data, newline=False).decode()}


def decode_bytes(data: Json) -> bytes:
    """Converts the bridge's base64 form to bytes."""
    return a2b_base64(data["base64"])


class Bridge:
    """A connection to drydock, for use from any task, loop or thread."""

    def __init__(self, reader: int, writer: int) -> None:
        os.set_blocking(reader, False)
        os.set_blocking(writer, False)
        self._reader, self._writer = reader, writer
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
        self._queued: deque[tuple[int, bytes, asyncio.Future[Json]]] = deque()
        self._in_flight: dict[int, asyncio.Future[Json]] = {}
        self._inbox = bytearray()
        self._outbox = bytearray()

    async def call(self, method: str, params: Json) -> Any:
        """The result of `method`. Raises `BridgeError` if it is refused."""
        call_id = next(self._ids)
        request = {"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}
        line = _to_json(request).encode(errors="replace") + b"\n"
        if len(line) > MAX_MESSAGE_BYTES:
            raise BridgeError(f"{method}: the message is over the limit of 32 MiB", INVALID_PARAMS)

        loop = asyncio.get_running_loop()
        future: asyncio.Future[Json] = loop.create_future()
        with self._lock:
            if loop not in self._loops:
                self._loops.add(loop)
                loop.add_reader(self._reader, self._receive)
            if method == "finish":
                self._queued.clear()
            if method in ("start", "finish"):
                self._in_flight[call_id] = future
                self._outbox += line
            else:
                self._queued.append((call_id, line, future))
            self._send(loop)

        answer = await future
        if "error" in answer:
            raise BridgeError(answer["error"]["message"], answer["error"]["code"])
        return answer["result"]

    def is_interrupted(self) -> bool:
        """Whether the caller is a signal handler that has interrupted this client's own code.

        A call made from there would never end. Nothing else keeps the lock for long.
        """
        if not self._lock.acquire(timeout=0.5):
            return True
        self._lock.release()
        return False

    def _send(self, loop: asyncio.AbstractEventLoop) -> None:
        """Writes until the pipe is full, and leaves the rest to `loop`. The lock must be held."""
        while self._queued and len(self._in_flight) < MAX_IN_FLIGHT:
            call_id, line, future = self._queued.popleft()
            if not future.cancelled():
                self._in_flight[call_id] = future
                self._outbox += line
        try:
            while self._outbox:
                del self._outbox[: os.write(self._writer, self._outbox)]
        except BlockingIOError:
            loop.add_writer(self._writer, self._resume_sending, loop)
        except OSError:
            exit_on_disconnect()

    def _resume_sending(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.remove_writer(self._writer)
        with self._lock:
            self._send(loop)

    def _receive(self) -> None:
        loop = asyncio.get_running_loop()
        with self._lock:
            for line in self._read_lines():
                answer = json.loads(line.decode())
                future = self._in_flight.pop(answer["id"])
                if future.get_loop() is loop:
                    _resolve(future, answer)
                else:
                    with suppress(RuntimeError):  # The caller's loop has closed.
                        future.get_loop().call_soon_threadsafe(_resolve, future, answer)
            self._send(loop)

    def _read_lines(self) -> list[bytearray]:
        try:
            chunk = os.read(self._reader, 64 << 10)
        except BlockingIOError:
            return []
        except OSError:
            exit_on_disconnect()
        if not chunk:
            exit_on_disconnect()
        self._inbox += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._inbox = self._inbox.split(b"\n")
        return lines


def _resolve(future: asyncio.Future[Json], answer: Json) -> None:
    if not future.cancelled():
        future.set_result(answer)
