"""The challenge, its teams, and the server that hosts it."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import tempfile
import time
import zipfile
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..harnesses import BenchError, Harness
from ..monitor import ProcessMonitor
from ..screening import Programs
from ..task import write_task

CODE_BYTES = 20_000
# This replaces the class at the top of a random program, which does nothing.
_AGENT = """
class Agent:
    async def run(self, instruction, environment, context):
        await environment.exec("touch /tmp/done")
"""
_SETTINGS = """\
name = "bench"
submissions = "in"
attempts = 1
attack = false

[[phases]]
name = "open"
tasks = ["{task}"]
closes = {closes}
"""
_STOP_TIMEOUT_SEC = 60


class Team(NamedTuple):
    """A team and its one agent. `hash` is what `drydock agent pack` prints for that agent."""

    name: str
    token: str
    archive: bytes
    hash: str


class Cup:
    """A challenge with one phase and one trivial task. Its deadline is a day away at first."""

    def __init__(self, drydock: Harness, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="serve-", dir=scratch))
        self.file = self.folder / "cup.toml"
        self.submissions = self.folder / "in"
        self.ledger = self.folder / "cup.ledger/ledger.jsonl"
        self.job = self.folder / "results/job"
        self._drydock = drydock
        self._task = write_task(self.folder).relative_to(self.folder)
        self._programs = Programs(CODE_BYTES)
        self.submissions.mkdir()
        self.close_in(24 * 3600)

    def close_in(self, seconds: float) -> None:
        """Moves the deadline. A server that is running follows the file."""
        closes = datetime.fromtimestamp(time.time() + seconds, timezone.utc)
        self.closes = closes.timestamp()
        draft = self.file.with_suffix(".draft")
        draft.write_text(_SETTINGS.format(task=self._task, closes=closes.isoformat()))
        draft.replace(self.file)

    def add_team(self, name: str, archive_bytes: int) -> Team:
        """Gives a team a token, and a program of its own in a ZIP of exactly that size."""
        files = {"agent.py": (self._programs.program() + _AGENT).encode(), "padding.bin": b""}
        files["padding.bin"] = os.urandom(archive_bytes - len(_zip(files)))
        archive = _zip(files)

        agent = self.folder / "agent"
        zipfile.ZipFile(io.BytesIO(archive)).extractall(agent)
        code_hash = self._ask("agent", "pack", str(agent))
        shutil.rmtree(agent)
        agent.with_suffix(".zip").unlink()
        return Team(name, self._ask("team", "add", str(self.file), name), archive, code_hash)

    def _ask(self, *arguments: str) -> str:
        log = self.folder / "setup.log"
        process = self._drydock.start(log, *arguments)
        printed, _ = process.communicate()
        if process.returncode != 0:
            raise BenchError(f"drydock {' '.join(arguments[:2])} failed; see {log}")
        return printed.decode().strip()


class Outage(NamedTuple):
    """From a kill until the next server had printed its address."""

    began: float
    ended: float


class Server:
    """`drydock serve`, over all of its lives."""

    def __init__(self, drydock: Harness, cup: Cup) -> None:
        self.log = cup.folder / "server.log"
        self.port = 0
        self.peak_bytes = 0
        self.outages: list[Outage] = []
        # How many times each trial was running when the server was killed.
        self.killed_trials: Counter[str] = Counter()
        self._drydock = drydock
        self._cup = cup
        self._start()

    def kill_and_restart(self) -> None:
        self.check_alive()
        self._note_peak()
        began = time.time()
        self._process.kill()
        self._process.communicate()
        self.killed_trials.update(trial.name for trial in self._cup.job.glob(".running/*"))
        self._start()
        self.outages.append(Outage(began, time.time()))

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise BenchError(f"the server exited with {self._process.returncode}; see {self.log}")

    def close(self) -> None:
        """Stops the server, which then removes its containers."""
        if self._process.poll() is not None:
            return
        self._note_peak()
        self._process.terminate()
        try:
            self._process.communicate(timeout=_STOP_TIMEOUT_SEC)
        except subprocess.TimeoutExpired:
            self._process.kill()
            raise BenchError(f"the server did not stop; see {self.log}") from None

    def _start(self) -> None:
        job = self._cup.job
        flags = ("--listen", str(self.port), "-o", str(job.parent), "--job-name", job.name)
        self._process = self._drydock.start(self.log, "serve", str(self._cup.file), *flags)
        assert self._process.stdout
        port = urlsplit(self._process.stdout.readline().decode().strip()).port
        if port is None:
            raise BenchError(f"the server did not start; see {self.log}")
        self.port = port

    def _note_peak(self) -> None:
        self.peak_bytes = max(self.peak_bytes, ProcessMonitor(self._process.pid).peak_bytes())


def _zip(files: dict[str, bytes]) -> bytes:
    """Nothing is compressed, so a byte more in a file is a byte more in the ZIP."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
