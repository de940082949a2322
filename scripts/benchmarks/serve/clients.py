"""The teams that upload, and the clients that follow the leaderboard."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from ..harnesses import BenchError
from .connection import NO_ANSWER, Answer, request
from .cup import Team

# These three are those of `drydock submit`.
_FIRST_PAUSE_SEC = 0.25
_MAX_PAUSE_SEC = 5.0
_RETRY_SEC = 60.0
_PIECES = 16
_RECONNECT_SEC = 1.0


class Upload(NamedTuple):
    """The answer that a team got in the end, and when its first try began and its last ended."""

    team: Team
    answer: Answer
    began: float
    ended: float

    @property
    def is_acknowledged(self) -> bool:
        return self.answer.status in (200, 201)


class Uploader:
    """Sends entries. After no answer or a passing refusal it sends again, like `drydock submit`."""

    def __init__(self, port: int) -> None:
        self.in_flight = 0
        self._port = port

    async def send(self, team: Team, at: float = 0, seconds: float = 0) -> Upload:
        """Begins no earlier than `at`. Each try spreads the body over `seconds`."""
        await asyncio.sleep(at - time.time())
        began = time.time()
        pause = _FIRST_PAUSE_SEC
        paused = 0.0
        while paused < _RETRY_SEC:
            with suppress(*NO_ANSWER):
                answer = await self._try(team, seconds)
                if answer.status < 500 and answer.status not in (408, 429):
                    return Upload(team, answer, began, time.time())
            await asyncio.sleep(pause)
            paused += pause
            pause = min(2 * pause, _MAX_PAUSE_SEC)
        raise BenchError(f"{team.name} gave up after {_RETRY_SEC:.0f} s")

    async def _try(self, team: Team, seconds: float) -> Answer:
        size = len(team.archive)
        headers = {"Authorization": f"Bearer {team.token}", "Content-Length": size}
        async with request(self._port, "POST", "/api/v1/entries", headers) as connection:
            self.in_flight += 1
            try:
                began = time.time()
                for piece in range(1, _PIECES + 1):
                    await asyncio.sleep(began + seconds * piece / _PIECES - time.time())
                    start, end = size * (piece - 1) // _PIECES, size * piece // _PIECES
                    await connection.send(team.archive[start:end])
                return await connection.answer()
            finally:
                self.in_flight -= 1


class Follower:
    """Follows the status stream, and comes back with `Last-Event-ID` as a browser does."""

    def __init__(self) -> None:
        self.board = b""
        self._last_id = ""

    async def follow(self, port: int) -> None:
        """Runs until it is cancelled."""
        while True:
            with suppress(*NO_ANSWER):
                await self._listen(port)
            await asyncio.sleep(_RECONNECT_SEC)

    async def _listen(self, port: int) -> None:
        headers = {"Last-Event-ID": self._last_id} if self._last_id else {}
        async with request(port, "GET", "/api/v1/events", headers) as connection:
            status, _ = await connection.head()
            if status != 200:
                return
            unread = b""
            async for chunk in connection.chunks():
                unread += chunk
                # Searching every chunk of a long event would take CPU time from the server.
                if unread.endswith(b"\n\n"):
                    self._take(unread)
                    unread = b""

    def _take(self, events: bytes) -> None:
        name = b""
        start = 0
        while (end := events.find(b"\n", start)) != -1:
            field, _, value = events[start:end].partition(b": ")
            start = end + 1
            if field == b"event":
                name = value
            elif field == b"id":
                self._last_id = value.decode()
            elif field == b"data" and name == b"leaderboard":
                self.board = value
