"""Times baseagent's steps from the model's side: from one answer to the next request."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from .harnesses import BenchError, Harness
from .model import QuietHandler, serving
from .task import write_task

Call = tuple[str, dict[str, object]]

_LINES_A_PAGE = 200
_LINE = "INFO worker finished its batch without errors"


def alone(program: str, scratch: Path, steps: int) -> list[float]:
    """Each step reads a new file of 10 KB, with no container and no gateway in between."""
    folder = Path(tempfile.mkdtemp(prefix="baseagent-", dir=scratch))
    # One file each: paging through a single file would time the ever longer search for a line.
    for step in range(steps):
        (folder / f"log{step}").write_text(f"{_LINE}\n" * _LINES_A_PAGE)
    script = _Script([_read(f"log{step}", 1) for step in range(steps)])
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
    reads = [_read("/tmp/log", 1 + step, limit=1) for step in range(steps)]
    script = _Script([("shell_command", {"command": command}), *reads])
    with serving(script.handler()) as url:
        model = ["-m", "x", "--base-url", url, "--api-key-name", "BENCH_API_KEY"]
        drydock.run(write_task(scratch), *model, agent="baseagent")
    return script.seconds()[1:]


def _read(path: str, offset: int, limit: int = _LINES_A_PAGE) -> Call:
    return "read_file", {"file_path": path, "offset": offset, "limit": limit}


class _Script:
    """Makes one call a step, and notes how long the agent takes to come back with its result."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._made = 0
        self._answered = 0.0
        self._seconds: list[float] = []
        self._failed = False

    def seconds(self) -> list[float]:
        if self._failed or len(self._seconds) != len(self._calls):
            raise BenchError("baseagent did not carry out every call")
        return self._seconds

    def answer(self, request: bytes) -> dict[str, object]:
        if b'"tools":[' not in request:
            return {"content": "Notes on the work so far."}
        if len(self._seconds) < self._made:
            self._seconds.append(time.perf_counter() - self._answered)
            self._failed |= b'"content":"Error: ' in request
        if self._made == len(self._calls):
            return {"content": "Done."}
        name, arguments = self._calls[self._made]
        self._made += 1
        function = {"name": name, "arguments": json.dumps(arguments)}
        self._answered = time.perf_counter()
        return {"tool_calls": [{"id": f"call_{self._made}", "function": function}]}

    def handler(self) -> type[BaseHTTPRequestHandler]:
        answer = self.answer

        class Handler(QuietHandler):
            def do_POST(self) -> None:
                self.send_message({"role": "assistant", **answer(self.body())})

        return Handler
