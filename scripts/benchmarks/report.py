"""Times the reports of a big challenge, whose trials are copies of one real trial."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import random
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from .harnesses import BenchError, Harness
from .table import Figure
from .task import write_task

TASKS = 89
ATTEMPTS = 5
_COMMAND = {"duration_ms": 40, "command": "pytest -q", "exit_code": 0, "timed_out": False}


def measure(drydock: Harness, scratch: Path, submissions: int, repeats: int) -> list[Figure]:
    """Writes every file of a tenth of the job and of all of it, and prints the one-page form."""
    real = drydock.run(write_task(scratch), agent="oracle").folder
    tenth, _ = _refresh(drydock, multiply(real, scratch, max(1, submissions // 10)), repeats)
    job = multiply(real, scratch, submissions)
    whole, peak_bytes = _refresh(drydock, job, repeats)
    page = job.parent / "page.html"
    page_seconds, _ = drydock.command(page, "report", str(job), "--format", "html")
    small = Figure("a tenth", tenth, "s")
    return [
        small,
        Figure("every report file", whole, "s").against(small),
        Figure("memory", peak_bytes, "MB"),
        Figure("report.html", (job / "report.html").stat().st_size, "MB"),
        Figure("--format html", page_seconds, "s"),
        Figure("--format html: size", page.stat().st_size, "MB"),
    ]


def _refresh(drydock: Harness, job: Path, repeats: int) -> tuple[float, float]:
    """Seconds and peak bytes, with no trial's detail left from the time before."""
    runs = []
    for _ in range(repeats):
        for detail in job.glob("*/report.js"):
            detail.unlink()
        runs.append(drydock.command(job.parent / "table.txt", "report", str(job), "--refresh"))
    if any(row["rank"] is None for row in json.loads((job / "leaderboard.json").read_text())):
        raise BenchError(f"not every submission in {job} was ranked")
    return median(seconds for seconds, _ in runs), median(peak for _, peak in runs)


def multiply(real: Path, scratch: Path, submissions: int, is_plain: bool = False) -> Path:
    """A challenge's job in which every trial has ten commands and a verifier's log.

    A plain job has as many trials, all of one agent.
    """
    job = Path(tempfile.mkdtemp(prefix="report-", dir=scratch)) / "job"
    job.mkdir()
    plan = _plan(json.loads((real / "config.json").read_text())["drydock"], submissions)
    if is_plain:
        plan.update(challenge=None, entries=plan["entries"][:1], attempts=ATTEMPTS * submissions)
    (job / "config.json").write_text(json.dumps({"drydock": plan}))

    result = json.loads(next(real.glob("*/result.json")).read_text())
    record = result["drydock"]
    command = {**_COMMAND, "started_at": record["time"]["started_at"], "output": "a line\n" * 40}
    commands, log = job.parent / "commands.jsonl", job.parent / "test-stdout.txt"
    commands.write_text(f"{json.dumps(command)}\n" * 10)
    log.write_text("tests/test_outputs.py::test_something FAILED\n" * 40)

    chance = random.Random(1)
    for entry in plan["entries"]:
        skill, price = chance.random(), chance.random()
        for task, attempt in itertools.product(plan["tasks"], range(1, plan["attempts"] + 1)):
            code = "" if is_plain else f"__{entry['hash'][:16]}"
            name = f"{task['name']}{code}__{attempt}"
            seconds = chance.uniform(1, 99)
            record.update(name=name, task=task["name"], attempt=attempt, agent=entry["name"])
            record.update(reward=float(chance.random() < skill), reason=f"done in {seconds:.2f}s")
            record["usage"].update(input_tokens=int(seconds * 1e4), cost_usd=price * seconds / 50)
            (job / name / "verifier").mkdir(parents=True)
            (job / name / "result.json").write_text(json.dumps(result, indent=2))
            os.link(commands, job / name / commands.name)
            os.link(log, job / name / "verifier" / log.name)
    return job


def _plan(real: dict[str, Any], submissions: int) -> dict[str, Any]:
    names = [f"team-{number}" for number in range(submissions)]
    hashes = {name: hashlib.sha256(name.encode()).hexdigest() for name in names}
    listings = [{"participant": name, "submission": name, "hash": hashes[name]} for name in names]
    roster = {"name": "bench", "file": "", "rules": {}, "hold_on": [], "submissions": listings}
    return {
        **real,
        "attempts": ATTEMPTS,
        "tasks": [{**real["tasks"][0], "name": f"task-{number}"} for number in range(TASKS)],
        "entries": [{**real["entries"][0], "name": name, "hash": hashes[name]} for name in names],
        "challenge": roster,
    }
