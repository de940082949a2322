"""drydock's own size and CPU under many trials: all at once, and one after another."""

from __future__ import annotations

import json
import threading
import time
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from .bench import Bench
from .harnesses import BenchError
from .model import Call, QuietHandler, model_flags, serving, tool_calls
from .monitor import ProcessMonitor, machine_cpu_seconds
from .table import Figure
from .task import write_task

_SETTLE_SEC = 1.0


class _Idle(NamedTuple):
    resident_bytes: int
    sockets: int
    # Each as a share of one core.
    cpu: float
    machine_cpu: float


def waiting(bench: Bench, label: str, agent: str | None) -> list[Figure]:
    """The cost of each trial that waits for the model: a job of many, less a job of one."""
    count = bench.sizes.waiting_trials
    one = _idle(bench, agent, trials=1, seconds=_SETTLE_SEC)
    many = _idle(bench, agent, count, bench.sizes.idle_seconds)
    each = (many.resident_bytes - one.resident_bytes) / (count - 1)
    sizes = f"{many.resident_bytes / 1e6:.0f} MB in all, {one.resident_bytes / 1e6:.0f} MB with one"
    return [
        Figure(f"{label}: a trial", each, "MB", sizes),
        Figure(f"{label}: sockets", (many.sockets - one.sockets) / (count - 1), "", "a trial"),
        Figure(f"{label}: idle CPU", many.cpu, "%", "of one core, in drydock"),
        Figure(f"{label}: the machine's", many.machine_cpu, "%", "with the engine and all else"),
    ]


def _idle(bench: Bench, agent: str | None, trials: int, seconds: float) -> _Idle:
    model, found = _SlowModel(), []

    def while_running(monitor: ProcessMonitor) -> None:
        try:
            while len(model.waiting) < trials and monitor.is_running():
                time.sleep(0.1)
            time.sleep(_SETTLE_SEC)
            began, ours, machine = time.perf_counter(), monitor.cpu_seconds(), machine_cpu_seconds()
            time.sleep(seconds)
            ours, machine = monitor.cpu_seconds() - ours, machine_cpu_seconds() - machine
            span = time.perf_counter() - began
            found.append(
                _Idle(monitor.resident_bytes(), monitor.sockets(), ours / span, machine / span)
            )
        finally:
            model.answer.set()

    with serving(model.handler()) as url:
        task, flags = write_task(bench.scratch, "wait"), ["-n", str(trials), *model_flags(url)]
        bench.drydock.run(task, *flags, agent=agent, trials=trials, while_running=while_running)
    if len(model.waiting) != trials:
        raise BenchError(f"{len(model.waiting)} calls waited for the model, not {trials}")
    return found[0]


class _SlowModel:
    """Holds every call until it is told to answer, and then has baseagent solve the task."""

    def __init__(self) -> None:
        self.waiting: list[object] = []
        self.answer = threading.Event()

    def handler(self) -> type[BaseHTTPRequestHandler]:
        waiting, answer = self.waiting, self.answer

        class Handler(QuietHandler):
            def do_POST(self) -> None:
                request = json.loads(self.body())
                if not answer.is_set():
                    waiting.append(self)
                    answer.wait()
                roles = {message["role"] for message in request["messages"]}
                if "tools" in request and "tool" not in roles:
                    solve: Call = ("shell_command", {"command": "touch /tmp/done"})
                    self.send_message({"role": "assistant", "tool_calls": tool_calls(0, [solve])})
                else:
                    self.send_message({"role": "assistant", "content": "pong"})

        return Handler


def long_job(bench: Bench, at_once: int) -> list[Figure]:
    """A long job beside one a tenth as long."""
    count = bench.sizes.many_trials
    short, long = (_job(bench, trials, at_once) for trials in (count // 10, count))
    return [figure for few, many in zip(short, long) for figure in (few, many.against(few))]


def _job(bench: Bench, trials: int, at_once: int) -> list[Figure]:
    peaks: list[int] = []
    job = bench.drydock.run(
        write_task(bench.scratch),
        *("-n", str(at_once)),
        agent="oracle",
        trials=trials,
        while_running=lambda monitor: peaks.extend(monitor.peaks()),
    )
    size, files = peaks
    return [
        Figure(f"time per trial, of {trials}", job.seconds / trials, "ms"),
        Figure(f"peak memory, {trials}", size, "MB"),
        Figure(f"peak open files, {trials}", files, ""),
    ]
