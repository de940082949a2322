"""The soak's tasks, each with a reward of its own, and what their results must be."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

MAX_TASKS = 20
# Longer than any hang of the engine that the soak causes, since those are on the agent's clock.
AGENT_TIMEOUT_SECONDS = 15
# One task in ten needs this much CPU time.
CPU_SECONDS = 1.2

BURN_CPU = f"python3 -Sc 'import time\nwhile time.process_time() < {CPU_SECONDS}: sum(range(9999))'"
# Work that was done twice leaves two lines, which is not a valid reward.
_TEST = "#!/bin/sh\n{ cat /app/answer || echo 0; } > /logs/verifier/reward.txt\n"
_SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


class Task(NamedTuple):
    reward: float
    needs_cpu: bool
    # Whether the agent asks for a streamed answer.
    stream: bool
    # Whether it has an image of its own, which the soak may remove.
    own_image: bool


class Plan:
    def __init__(self, folder: Path, trials: int, dockerfile: str, random: Random) -> None:
        """Writes the tasks and the agents in `folder`. `dockerfile` is for their own images."""
        count = max(count for count in range(1, MAX_TASKS + 1) if trials % count == 0)
        self.attempts = trials // count
        self.tasks = {
            f"task{n:02}": Task(n / 100, n % 10 == 5, stream=n % 2 == 1, own_image=n % 4 == 1)
            for n in range(1, count + 1)
        }
        self.trials = {
            f"{task}__{attempt}": task
            for task in self.tasks
            for attempt in range(1, self.attempts + 1)
        }
        agent = Path(__file__).with_name("agent.py").read_text()
        _write(folder / "python/agent.py", agent)
        _write(folder / "program/main.py", agent)
        _write(folder / "program/agent.toml", 'command = ["python3", "-S", "main.py"]\n')
        _write(folder / "program/Dockerfile", dockerfile)
        for name, task in self.tasks.items():
            image = dockerfile if task.own_image else "FROM drydock-base\n"
            _write_task(folder / "tasks" / name, task, image, random)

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
            if got != [name, "graded", "finished", self.tasks[self.trials[name]].reward]:
                yield f"{name} ended as {got}: {record['agent_message'] or record['reason']}"
            elif not (host := job / name / "artifacts/app/host").is_file():
                yield f"{name} has lost its artifact"
            elif (other := trial_by_container.setdefault(host.read_text(), name)) != name:
                yield f"{name} and {other} ran in one container"

        listed = Counter(f"{trial['task']}__{trial['attempt']}" for trial in report["trials"])
        if listed != Counter(self.trials.keys()):
            yield "the job's JSON does not list each trial once"
        score = sum(task.reward for task in self.tasks.values()) / len(self.tasks)
        if not report["complete"] or abs(report["score"] - score) > 1e-9:
            yield f"the job's score is {report['score']}, not {score:.3f}"


def _write_task(folder: Path, task: Task, dockerfile: str, random: Random) -> None:
    # Output that spans many frames gives a cut the chance to fall within a message.
    lines, seconds = random.choice([1, 1, 1, 30_000]), random.choice([0, 0.2, 0.5])
    wait = BURN_CPU if task.needs_cpu else f"sleep {seconds}"
    work = f"seq {lines}; {wait} && hostname > /app/host && echo $answer >> /app/answer"
    toml = f'artifacts = ["/app"]\n[agent]\ntimeout_sec = {AGENT_TIMEOUT_SECONDS}\n'
    toml += "[environment]\ncpus = 1\nmemory_mb = 256\n"
    _write(folder / "task.toml", toml + random.choice(["", "", "", _SEPARATE]))
    # Only the model knows the answer to the question.
    instruction = {"question": folder.name, "stream": task.stream, "work": work}
    _write(folder / "instruction.md", json.dumps(instruction))
    _write(folder / "environment/Dockerfile", dockerfile)
    _write(folder / "solution/solve.sh", f"#!/bin/sh\nanswer={task.reward}; {work}\n")
    _write(folder / "tests/test.sh", _TEST)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
