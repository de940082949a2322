"""The soak's tasks, each with a reward of its own, and what their results must be."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

MAX_TASKS = 20

_AGENT = """class Agent:
    async def run(self, instruction, environment, context):
        await environment.exec(instruction)
"""
# Work that was done twice leaves two lines, which is not a valid reward.
_TEST = "#!/bin/sh\ncat /app/answer > /logs/verifier/reward.txt\n"
_SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


class Plan:
    def __init__(self, folder: Path, trials: int, random: Random) -> None:
        """Writes the tasks and the Python agent in `folder`."""
        count = max(count for count in range(1, MAX_TASKS + 1) if trials % count == 0)
        self.attempts = trials // count
        self.rewards = {f"task{n:02}": n / 100 for n in range(1, count + 1)}
        self.trials = {
            f"{task}__{attempt}": task
            for task in self.rewards
            for attempt in range(1, self.attempts + 1)
        }
        _write(folder / "agent/agent.py", _AGENT)
        for task, reward in self.rewards.items():
            _write_task(folder / "tasks" / task, reward, random)

    def finished(self, job: Path) -> dict[str, bytes]:
        """The result files of the trials that have a reward so far."""
        files = {name: job / name / "result.json" for name in self.trials}
        results = {name: file.read_bytes() for name, file in files.items() if file.exists()}
        return {name: text for name, text in results.items() if json.loads(text)["verifier_result"]}

    def problems_in(self, job: Path, report: dict[str, Any]) -> Iterator[str]:
        """What is wrong with the folder of a job that has ended, and with what it printed."""
        found = {path.parent.name for path in job.glob("*/result.json")}
        yield from (f"{name} is missing" for name in sorted(self.trials.keys() - found))
        yield from (f"{name} was not planned" for name in sorted(found - self.trials.keys()))
        leftovers = [*job.rglob("*.partial"), *job.glob(".running")]
        yield from (f"{path} was left behind" for path in leftovers)

        trial_by_container: dict[str, str] = {}
        for name in sorted(found & self.trials.keys()):
            record = json.loads((job / name / "result.json").read_bytes())["drydock"]
            got = [record[key] for key in ("name", "status", "agent_stop", "reward")]
            if got != [name, "graded", "finished", self.rewards[self.trials[name]]]:
                yield f"{name} ended as {got}: {record['reason']}"
            elif not (host := job / name / "artifacts/app/host").is_file():
                yield f"{name} has lost its artifact"
            elif (other := trial_by_container.setdefault(host.read_text(), name)) != name:
                yield f"{name} and {other} ran in one container"

        listed = Counter(f"{trial['task']}__{trial['attempt']}" for trial in report["trials"])
        if listed != Counter(self.trials.keys()):
            yield "the job's JSON does not list each trial once"
        score = sum(self.rewards.values()) / len(self.rewards)
        if not report["complete"] or abs(report["score"] - score) > 1e-9:
            yield f"the job's score is {report['score']}, not {score:.3f}"


def _write_task(task: Path, reward: float, random: Random) -> None:
    # Output that spans many frames gives a cut the chance to fall within a message.
    lines, seconds = random.choice([1, 1, 1, 30_000]), random.choice([0, 0.2, 0.5])
    work = f"seq {lines}; sleep {seconds}; hostname > /app/host; echo {reward} >> /app/answer\n"
    toml = 'artifacts = ["/app"]\n[environment]\nmemory_mb = 256\n'
    _write(task / "task.toml", toml + random.choice(["", "", "", _SEPARATE]))
    _write(task / "instruction.md", work)
    _write(task / "environment/Dockerfile", "FROM drydock-base\n")
    _write(task / "solution/solve.sh", f"#!/bin/sh\n{work}")
    _write(task / "tests/test.sh", _TEST)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
