"""Just enough HTTP/1.1 for thousands of clients on one event loop."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

HOST = "127.0.0.1"
# What a client sees of a server that is dead, or dies while it answers.
NO_ANSWER = (OSError, asyncio.IncompleteReadError)
_BUFFER_BYTES = 1 << 20


class Answer(NamedTuple):
    status: int
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Connection:
    """One request and its answer."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def send(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def head(self) -> tuple[int, dict[str, str]]:
        first, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        pairs = (line.partition(": ") for line in lines)
        return int(first.split()[1]), {name.lower(): value for name, _, value in pairs}

    async def answer(self) -> Answer:
        status, headers = await self.head()
        if "content-length" not in headers:
            return Answer(status, await self._reader.read())
        return Answer(status, await self._reader.readexactly(int(headers["content-length"])))

    async def chunks(self) -> AsyncIterator[bytes]:
        while size := int(await self._reader.readuntil(b"\r\n"), 16):
            yield await self._reader.readexactly(size)
            await self._reader.readexactly(2)


@asynccontextmanager
async def request(
    port: int, method: str, path: str, headers: Mapping[str, object]
) -> AsyncIterator[Connection]:
    """Opens a new connection, and sends a request's head."""
    reader, writer = await asyncio.open_connection(HOST, port, limit=_BUFFER_BYTES)
    try:
        lines = [f"{method} {path} HTTP/1.1", f"Host: {HOST}:{port}", "Connection: close"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        connection = Connection(reader, writer)
        await connection.send("\r\n".join([*lines, "", ""]).encode())
        yield connection
    finally:
        writer.transport.abort()


async def get(port: int, path: str) -> Answer:
    async with request(port, "GET", path, {}) as connection:
        return await connection.answer()
