"""The order of events, and the figures."""

from __future__ import annotations

import asyncio
import math
import resource
import shutil
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from statistics import median
from typing import NamedTuple

from ..bench import FULL, Bench
from ..harnesses import BenchError
from ..table import Figure
from . import checks
from .clients import Follower, Upload, Uploader
from .connection import get
from .cup import Cup, Server, Team
from .readers import LEADERBOARD, Read, Readers


class Crowd(NamedTuple):
    """How many come, and how long before the deadline the first upload begins."""

    teams: int
    archive_bytes: int
    followers: int
    rush_seconds: float


FULL_CROWD = Crowd(teams=200, archive_bytes=1 << 20, followers=1000, rush_seconds=10)
QUICK_CROWD = Crowd(teams=4, archive_bytes=1 << 16, followers=20, rush_seconds=3)
# When each wave of uploads begins, as a share of the rush. All but the first meet a kill.
WAVES = (0.0, 0.3, 0.6)
# The share of the rush that a wave's slowest upload takes, and in which the last teams begin.
SPREAD = 0.1
_TIMEOUT_SEC = 60
_TIMEOUT_SEC_AN_ENTRY = 10
_FAULTS_SHOWN = 5


def deadline(bench: Bench) -> list[Figure]:
    """drydock serve: 200 uploads of 1 MiB at a deadline, 1,000 followers, and two kills"""
    crowd = FULL_CROWD if bench.sizes is FULL else QUICK_CROWD
    cup = Cup(bench.drydock, bench.scratch)
    teams = [cup.add_team(f"team-{it:04}", crowd.archive_bytes) for it in range(crowd.teams)]
    latecomer = cup.add_team("latecomer", crowd.archive_bytes)
    _allow_files(2 * (crowd.teams + crowd.followers) + 256)

    with closing(Server(bench.drydock, cup)) as server, closing(Readers(server.port)) as readers:
        run = _Run(crowd, cup, server)
        readers.wait_until_reading()
        asyncio.run(run.play(teams, latecomer))
        board, bare = readers.stop()

    faults = [*run.faults, *checks.reads(board, server.outages)]
    # In a quick run, a few uploads on a busy machine may all be over before a kill.
    if bench.sizes is FULL and not all(run.cut_uploads):
        faults.append("the server was killed with no upload in flight")
    if faults:
        shown = "".join(f"\n    {fault}" for fault in faults[:_FAULTS_SHOWN])
        raise BenchError(f"failed checks: {len(faults)}; see {cup.folder}{shown}")
    shutil.rmtree(cup.folder)

    rush = (cup.closes - crowd.rush_seconds, run.rush_ended)
    return [
        *run.figures(),
        *_read_figures(board, bare, rush),
        Figure("the server's peak memory", server.peak_bytes, "MB", "of its three lives"),
    ]


class _Run:
    """One deadline, from an idle server to the final leaderboard."""

    def __init__(self, crowd: Crowd, cup: Cup, server: Server) -> None:
        self.faults: list[str] = []
        # How many uploads were in flight at each kill.
        self.cut_uploads: list[int] = []
        self.rush_ended = 0.0
        self._scored_at = 0.0
        self._acknowledged: list[Upload] = []
        self._crowd = crowd
        self._cup = cup
        self._server = server
        self._uploader = Uploader(server.port)
        self._followers = [Follower() for _ in range(crowd.followers)]

    async def play(self, teams: Sequence[Team], latecomer: Team) -> None:
        following = [asyncio.create_task(it.follow(self._server.port)) for it in self._followers]
        await self._until("the server checks its task", self._is_idle)
        await self._until("every follower has the leaderboard", self._followers_are_current)

        self._cup.close_in(self._crowd.rush_seconds)
        # This upload begins in time, but its last byte does not come in time.
        straddling = self._uploader.send(latecomer, at=self._cup.closes - 0.1, seconds=0.3)
        uploads, straddled = await asyncio.gather(self._rush(teams), straddling)
        self.rush_ended = time.time()
        self._acknowledged = [upload for upload in uploads if upload.is_acknowledged]
        if not self._acknowledged:
            raise BenchError(f"no upload was acknowledged; the first got {uploads[0].answer}")

        late = await self._uploader.send(latecomer)
        again = [await self._uploader.send(upload.team) for upload in self._acknowledged]
        self.faults += checks.too_late([straddled, late])
        self.faults += checks.resends(self._acknowledged, again)

        timeout = _TIMEOUT_SEC + _TIMEOUT_SEC_AN_ENTRY * len(teams)
        await self._until("the leaderboard is complete", self._is_complete, timeout)
        self._scored_at = time.time()
        await self._until("every follower has the final leaderboard", self._followers_are_current)
        board = (await get(self._server.port, LEADERBOARD)).json()
        for task in following:
            task.cancel()
        killed = self._server.killed_trials
        self.faults += checks.entries(self._cup, [*uploads, late])
        self.faults += checks.scores(self._cup, self._acknowledged, board, killed)

    def figures(self) -> list[Figure]:
        late = self._crowd.teams - len(self._acknowledged)
        waits = [upload.ended - upload.began for upload in self._acknowledged]
        cut = " and ".join(map(str, self.cut_uploads))
        trials = sum(self._server.killed_trials.values())
        outage = max(it.ended - it.began for it in self._server.outages)
        return [
            Figure("entries acknowledged", len(waits), "", f"none lost or doubled; {late} late"),
            Figure("  an upload, with its resends", median(waits), "s"),
            Figure("  the slowest", max(waits), "s"),
            Figure("  all scored", self._scored_at - self._cup.closes, "s", "after the deadline"),
            Figure("the longer outage", outage, "s", f"kills cut {cut} uploads, {trials} trials"),
        ]

    async def _rush(self, teams: Sequence[Team]) -> list[Upload]:
        """Nine teams in ten come in waves, and the others one by one at the very end."""
        rush = self._crowd.rush_seconds
        spread = SPREAD * rush
        closes = self._cup.closes

        def start(team: Team, at: float, seconds: float) -> asyncio.Task[Upload]:
            return asyncio.create_task(self._uploader.send(team, at, seconds))

        last = teams[: math.ceil(len(teams) / 10)]
        uploads = [start(it, closes - spread * (1 - n / len(last)), 0) for n, it in enumerate(last)]
        waves = []
        for index, share in enumerate(WAVES):
            wave = teams[len(last) + index :: len(WAVES)]
            at = closes - rush * (1 - share)
            waves.append([start(it, at, spread * n / len(wave)) for n, it in enumerate(wave)])
            uploads += waves[-1]
        for tasks in waves[1:]:
            await self._kill_during(tasks)
        return await asyncio.gather(*uploads)

    async def _kill_during(self, wave: Sequence[asyncio.Task[Upload]]) -> None:
        """Kills the server as soon as a third of the wave has been answered."""
        waiting = set(wave)
        while len(waiting) > len(wave) * 2 / 3:
            _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        self.cut_uploads.append(self._uploader.in_flight)
        await asyncio.to_thread(self._server.kill_and_restart)

    async def _until(
        self, what: str, is_so: Callable[[], Awaitable[bool]], timeout: float = _TIMEOUT_SEC
    ) -> None:
        began = time.monotonic()
        while True:
            self._server.check_alive()
            if await is_so():
                return
            if time.monotonic() - began > timeout:
                raise BenchError(f"waited {timeout:.0f} s until {what}; see {self._server.log}")
            await asyncio.sleep(0.2)

    async def _is_idle(self) -> bool:
        return bool((await get(self._server.port, "/healthz")).json()["scoring"] == "idle")

    async def _is_complete(self) -> bool:
        return bool((await get(self._server.port, LEADERBOARD)).json()["complete"])

    async def _followers_are_current(self) -> bool:
        board = (await get(self._server.port, LEADERBOARD)).body
        return all(follower.board == board for follower in self._followers)


def _read_figures(
    board: Sequence[Read], bare: Sequence[Read], rush: tuple[float, float]
) -> list[Figure]:
    """The long wait for the scores would hide a slow rush, so the rush has figures of its own."""
    figures = []
    for label, (start, end) in (("whole run", (0, math.inf)), ("rush", rush)):
        ours, floors = (
            sorted(it.seconds for it in reads if it.status == 200 and start <= it.began <= end)
            for reads in (board, bare)
        )
        floor = Figure("a bare server", _percentile_99(floors), "ms", "its 99th percentile")
        figures += [
            Figure(f"a read, {label}", median(ours), "ms", f"of {len(ours):,}"),
            floor._replace(label=f"  {floor.label}"),
            Figure("  99th percentile", _percentile_99(ours), "ms").against(floor),
            Figure("  the slowest", ours[-1], "ms"),
        ]
    unanswered = sum(read.status is None for read in board)
    return [*figures, Figure("reads of a dead server", unanswered, "", "which are not timed")]


def _percentile_99(ordered: Sequence[float]) -> float:
    return ordered[math.ceil(0.99 * len(ordered)) - 1]


def _allow_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        raise BenchError(f"this needs {count} open files, and `ulimit -Hn` is {hard}")
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
