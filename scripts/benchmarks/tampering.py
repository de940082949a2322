"""What the check for tampering adds to the grading of a shared verifier."""

from __future__ import annotations

import json
import tempfile
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .bench import QUICK, Bench
from .harnesses import BenchError
from .table import Figure
from .task import write_task

_SITE = "/usr/lib/python3/dist-packages"
_SOLVE = "echo 'def add(a, b): return a + b' >calc.py"
_FILES = {
    "instruction.md": "Write `add` in /app/calc.py.",
    "solution/solve.sh": f"#!/bin/bash\n{_SOLVE}\n",
    "tests/test_calc.py": "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}
_TEST = """#!/bin/bash
began=$EPOCHREALTIME
sleep {pause}
python3 -m pytest -q /tests/test_calc.py && reward=1
echo ${{reward:-0}} >/logs/verifier/reward.txt
echo $began $EPOCHREALTIME >/logs/verifier/times
"""
_AGENT = """class Agent:
    async def run(self, instruction, environment, context):
        await environment.exec({script!r})
"""


class Case(NamedTuple):
    """An honest agent, and what it must earn."""

    label: str
    script: str
    reward: int


_CASES = [
    Case("a failure", "echo 'def add(a, b): return 0' >calc.py", 0),
    Case("a failure, with changed tools", f"echo /opt >{_SITE}/opt.pth", 0),
    Case("a pass", _SOLVE, 1),
    Case("a pass, with changed tools", f"{_SOLVE}; echo /opt >{_SITE}/opt.pth", 1),
    Case("a pass, with a process left", f"{_SOLVE}; setsid -f sleep 600 &>/dev/null", 1),
]


def checking(bench: Bench) -> list[Figure]:
    """The time from the agent's stop to its reward, beside the tests' own time in that trial."""
    task = write_task(bench.scratch)
    test = _TEST.format(pause=0 if bench.sizes is QUICK else 3)
    for name, text in {**_FILES, "tests/test.sh": test}.items():
        (task / name).write_text(text)
    figures = []
    for case in _CASES[1::2] if bench.sizes is QUICK else _CASES:
        times = [_grade(bench, task, case) for _ in range(bench.sizes.repeats)]
        tests = median(alone for alone, _ in times)
        grading = median(whole for _, whole in times)
        runs = 1 + case.reward
        note = f"{runs} x the tests' {tests:.2f} s, {grading - runs * tests:+.2f} s"
        figures.append(Figure(case.label, grading, "s", note))
    return figures


def _grade(bench: Bench, task: Path, case: Case) -> tuple[float, float]:
    """The seconds that the tests took in their first run, and that all the grading took."""
    folder = Path(tempfile.mkdtemp(prefix="tampering-", dir=bench.scratch))
    (folder / "agent").mkdir()
    (folder / "agent/agent.py").write_text(_AGENT.format(script=case.script))
    flags = ["-a", str(folder / "agent"), "-o", str(folder), "--job-name", "job", "-q"]
    bench.drydock.command(folder / "output.log", "run", str(task), *flags)
    trial = folder / "job" / f"{task.name}__1"
    record = json.loads((trial / "result.json").read_text())["drydock"]
    if record["reward"] != case.reward:
        raise BenchError(f"{case.label} earned {record['reward']}; see {trial}")
    began, ended = map(float, (trial / "verifier/times").read_text().split())
    phase = record["phases"]["verifier"]
    return ended - began, _seconds(phase["finished_at"]) - _seconds(phase["started_at"])


def _seconds(timestamp: str) -> float:
    whole, _, fraction = timestamp.rstrip("Z").partition(".")
    return datetime.fromisoformat(f"{whole}+00:00").timestamp() + float(f"0.{fraction}")
