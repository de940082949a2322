"""The rows that run on the throwaway cluster of scripts/cluster, which its variables name."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from . import load
from .bench import Bench
from .monitor import ProcessMonitor
from .rows import AT_ONCE, python_execs
from .table import Figure
from .task import write_task

AUDIT_LOG = "CLUSTER_AUDIT_LOG"
# This many trials fit on the one node, if their agents have the limits in SMALL_AGENT.
MAX_WAITING = 24
SMALL_AGENT = ("--agent-cpus", "0.25", "--agent-memory-mb", "128")


def exec_row(bench: Bench) -> list[Figure]:
    """a Python agent's environment.exec("true"), from its pod to the task's"""
    floor, ours = python_execs(bench, bench.drydock, bench.sizes.exec_rounds)
    image = f"{os.environ['DRYDOCK_REGISTRY']}/drydock-base"
    _kubectl("run", "plain", f"--image={image}", "--restart=Never", "--", "sleep", "1h")
    try:
        _kubectl("wait", "--for=condition=Ready", "pod/plain", "--timeout=120s")
        command = ("exec", "plain", "--", "bash", "-c", "true")
        seconds = median(_kubectl(*command) for _ in range(bench.sizes.exec_rounds))
    finally:
        _kubectl("delete", "pod", "plain", "--now")
    return [floor, ours, Figure("kubectl exec", seconds, "ms").against(ours)]


def trials_row(bench: Bench) -> list[Figure]:
    """what a trivial trial costs: one alone, and each of 16 that run 4 at a time"""
    return [*_costs(bench, "oracle", "oracle"), *_costs(bench, "Python", None)]


def waiting_row(bench: Bench) -> list[Figure]:
    """24 trials at once with a Python agent, each waiting on a slow model"""
    sizes = bench.sizes._replace(waiting_trials=min(bench.sizes.waiting_trials, MAX_WAITING))
    small = bench._replace(drydock=bench.drydock.with_flags(*SMALL_AGENT), sizes=sizes)
    return load.waiting(small, "Python", None)


ROWS: dict[str, Callable[[Bench], list[Figure]]] = {
    "exec": exec_row,
    "trials": trials_row,
    "waiting": waiting_row,
}


def _costs(bench: Bench, label: str, agent: str | None) -> list[Figure]:
    task, trials = write_task(bench.scratch), bench.sizes.trials
    alone = median(bench.drydock.run(task, agent=agent).seconds for _ in range(bench.sizes.repeats))
    cpu = []

    def while_running(monitor: ProcessMonitor) -> None:
        monitor.peaks()
        cpu.append(monitor.cpu_seconds())

    before = _calls()
    flags = ("-n", str(AT_ONCE))
    job = bench.drydock.run(task, *flags, agent=agent, trials=trials, while_running=while_running)
    calls = len(_calls() - before)
    return [
        Figure(f"{label}: one, start to exit", alone, "s"),
        Figure(f"{label}: each of {trials}", job.seconds / trials, "s"),
        Figure(f"{label}: drydock's CPU", cpu[0] / trials, "ms", "a trial"),
        Figure(f"{label}: API calls", calls / trials, "", f"a trial; {calls} in all, as audited"),
    ]


def _calls() -> set[str]:
    lines = Path(os.environ[AUDIT_LOG]).read_text().splitlines(keepends=True)
    return {json.loads(line)["auditID"] for line in lines if line.endswith("\n")}


def _kubectl(*arguments: str) -> float:
    """How long a command takes, which must succeed."""
    began = time.perf_counter()
    subprocess.run(["kubectl", *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began
