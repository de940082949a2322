"""Times baseagent's steps from the model's side: from one answer to the next request."""

from __future__ import annotations

import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from .harnesses import PROBE, BenchError, Harness
from .model import Call, QuietHandler, model_flags, serving, tool_calls
from .task import write_task

_LINES_A_PAGE = 200
_LINE = "INFO worker finished its batch without errors"


def alone(program: str, scratch: Path, steps: int) -> list[float]:
    """Each step reads a new file of 10 KB, with no container and no gateway in between."""
    folder = Path(tempfile.mkdtemp(prefix="baseagent-", dir=scratch))
    # One file each: paging through a single file would time the ever longer search for a line.
    for step in range(steps):
        (folder / f"log{step}").write_text(f"{_LINE}\n" * _LINES_A_PAGE)
    script = _Script([[_read(f"log{step}", 1)] for step in range(steps)])
    return _run_alone(program, folder, script)


def patch_seconds(program: str, scratch: Path, hunks: int, repetitive: bool) -> float:
    """One patch of a file that has ten lines for each hunk.

    Every hunk has a wrong line number and wrong line endings, and the last comes first.
    """
    folder = Path(tempfile.mkdtemp(prefix="baseagent-", dir=scratch))
    lines = [f"line {n % 7 if repetitive else n}" for n in range(hunks * 10)]
    (folder / "f").write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    patch = "--- a/f\n+++ b/f\n" + "".join(
        f"@@ -1,3 +1,3 @@\n {lines[n]}\n-{lines[n + 1]}\n+new\n {lines[n + 2]}\n"
        for n in reversed(range(0, len(lines), 10))
    )
    # A window that holds the whole patch, so that no compaction is timed.
    (folder / "baseagent.toml").write_text("model.context_window = 100_000_000")
    return _run_alone(program, folder, _Script([[("apply_patch", {"patch": patch})]]))[0]


def _run_alone(program: str, folder: Path, script: _Script) -> list[float]:
    with serving(script.handler()) as url:
        ran = subprocess.run(
            [program, "--yes", "--model", "x", "--instruction", "Read.", "--logs-dir", "logs"],
            cwd=folder,
            env={"OPENAI_BASE_URL": url, "PATH": "/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    if ran.returncode != 0:
        raise BenchError(f"baseagent: exit code {ran.returncode}: {ran.stderr[-300:]!r}")
    return script.seconds()


def in_container(drydock: Harness, scratch: Path, steps: int) -> list[float]:
    """Each step reads a new line of a file in the task's container, by way of the gateway."""
    command = f"yes {_LINE} | head -n {steps} >/tmp/log; touch /tmp/done"
    reads = [[_read("/tmp/log", 1 + step, limit=1)] for step in range(steps)]
    script = _Script([[_shell(command)], *reads])
    with serving(script.handler()) as url:
        drydock.run(write_task(scratch), *model_flags(url), agent="baseagent")
    return script.seconds()[1:]


def execs(drydock: Harness, scratch: Path, rounds: int, batch: int) -> dict[str, list[float]]:
    """Each step runs `true` so many times over, and then as many bare spawns.

    A command's time runs from its start to the next one's, as the trial's journal has them, so it
    takes in the tool's own work and no model call.
    """
    spawns = f"python3 -c {shlex.quote((PROBE / 'spawns.py').read_text())} {batch}"
    step = [*[_shell("true")] * batch, _shell(spawns)]
    script = _Script([*[step] * rounds, [_shell("touch /tmp/done")]])
    with serving(script.handler()) as url:
        job = drydock.run(write_task(scratch), *model_flags(url), agent="baseagent")
    script.seconds()
    journal = next(job.folder.glob("*/commands.jsonl")).read_text()
    commands = [json.loads(line) for line in journal.splitlines()]
    figures: dict[str, list[float]] = {"exec": [], "spawn": []}
    for command, following in zip(commands, commands[1:]):
        if command["exit_code"] == 0 and "' true'" in command["command"]:
            figures["exec"].append((_second(following) - _second(command)) % 60)
        elif command["exit_code"] == 0 and "posix_spawn" in command["command"]:
            figures["spawn"] += map(float, command["output"].partition("\0")[0].split())
    if any(len(times) != rounds * batch for times in figures.values()):
        raise BenchError(f"baseagent did not run every command; see {job.folder}")
    return figures


def _second(command: dict[str, str]) -> float:
    """How far into its minute a command started."""
    return float(command["started_at"].rpartition(":")[2].removesuffix("Z"))


def _shell(command: str) -> Call:
    return "shell_command", {"command": command}


def _read(path: str, offset: int, limit: int = _LINES_A_PAGE) -> Call:
    return "read_file", {"file_path": path, "offset": offset, "limit": limit}


class _Script:
    """Makes each step's calls, and notes how long the agent takes to come back with results."""

    def __init__(self, steps: Sequence[Sequence[Call]]) -> None:
        self._steps = steps
        self._made = 0
        self._answered = 0.0
        self._seconds: list[float] = []
        self._failed = False

    def seconds(self) -> list[float]:
        if self._failed or len(self._seconds) != len(self._steps):
            raise BenchError("baseagent did not carry out every call")
        return self._seconds

    def answer(self, request: bytes) -> dict[str, object]:
        if b'"tools":[' not in request:
            return {"content": "Notes on the work so far."}
        if len(self._seconds) < self._made:
            self._seconds.append(time.perf_counter() - self._answered)
            self._failed |= b'"content":"Error: ' in request
        if self._made == len(self._steps):
            return {"content": "Done."}
        calls = tool_calls(self._made, self._steps[self._made])
        self._made += 1
        self._answered = time.perf_counter()
        return {"tool_calls": calls}

    def handler(self) -> type[BaseHTTPRequestHandler]:
        answer = self.answer

        class Handler(QuietHandler):
            def do_POST(self) -> None:
                self.stream_message({"role": "assistant", **answer(self.body())})

        return Handler
