"""Times the planning of a big challenge, whose trials on record are copies of real ones."""

from __future__ import annotations

import json
import shutil
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from .harnesses import BenchError, Harness
from .screening import Programs
from .table import Figure

ATTEMPTS = 5
ENTRIES_A_TEAM = 10
ENTRY_BYTES = 20_000
_TEST = "if [ -e /app/done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
# An entry that does not load takes one container, however many trials it has.
_DOES_NOT_LOAD = "import no_such_module\n"


def measure(
    drydock: Harness, scratch: Path, entries: int, tasks: int, repeats: int
) -> list[Figure]:
    """Plans with no index and with one, and then takes in one more entry."""
    season = _Season(drydock, Path(tempfile.mkdtemp(prefix="season-", dir=scratch)), tasks)
    on_record = season.fill(entries)

    first_seconds, first_peak = season.plan(kept=on_record, new=0)
    again = [season.plan(kept=on_record, new=0) for _ in range(repeats)]
    season.send("late", _DOES_NOT_LOAD)
    late_seconds, late_peak = season.plan(kept=on_record, new=tasks * ATTEMPTS)
    batch_seconds, batch_peak = season.batch()
    if "late" not in [row["participant"] for row in season.printed()["leaderboard"] if row["rank"]]:
        raise BenchError(f"the late entry has no rank; see {season.output}")
    shutil.rmtree(season.folder)

    first = Figure("reading every result", first_seconds, "s", f"{on_record:,} trials")
    return [
        first,
        Figure("its memory", first_peak, "MB"),
        Figure("planning", median(seconds for seconds, _ in again), "s").against(first),
        Figure("its memory", median(peak for _, peak in again), "MB"),
        Figure("planning for one more entry", late_seconds, "s").against(first),
        Figure("its memory", late_peak, "MB"),
        Figure("the batch that scores it", batch_seconds, "s").against(first),
        Figure("its memory", batch_peak, "MB"),
    ]


class _Season:
    """A challenge in `folder`, and its one job."""

    def __init__(self, drydock: Harness, folder: Path, tasks: int) -> None:
        self.folder = folder
        self.output = folder / "output.json"
        self._drydock = drydock
        self._job = folder / "results/job"
        self._programs = Programs(ENTRY_BYTES)
        for number in range(tasks):
            task = f"tasks/task-{number:02}"
            self._write(f"{task}/task.toml", "")
            self._write(f"{task}/instruction.md", f"Make /app/done, for the {number}th time.\n")
            self._write(f"{task}/environment/Dockerfile", "FROM drydock-base\n")
            self._write(f"{task}/tests/test.sh", _TEST)
            self._write(f"{task}/solution/solve.sh", "touch /app/done\n")

    def fill(self, entries: int) -> int:
        """Runs one entry once on each task, and copies those results to all. Gives their number."""
        self._configure(attempts=1)
        self.send("team-000/v0")
        self.batch()
        real = {
            folder.name.split("__")[0]: (folder / "result.json").read_bytes()
            for folder in self._job.glob("task-*")
        }
        for number in range(1, entries):
            self.send(f"team-{number // ENTRIES_A_TEAM:03}/v{number % ENTRIES_A_TEAM}")
        self._configure(attempts=ATTEMPTS)
        self.batch("--build-only")

        count = 0
        for line in map(json.loads, (self.folder / "cup.ledger/ledger.jsonl").open()):
            if line["event"] != "arrived":
                continue
            # All entries tie, so each team's first is its pick, which has a second series.
            series = 2 if line["submission"].endswith("/v0") else 1
            for task, result in real.items():
                for attempt in range(1, series * ATTEMPTS + 1):
                    trial = self._job / f"{task}__{line['hash'][:16]}__{attempt}"
                    trial.mkdir(exist_ok=True)
                    (trial / "result.json").write_bytes(result)
                    count += 1
        return count

    def send(self, name: str, head: str = "") -> None:
        self._write(f"in/{name}/agent.py", head + self._programs.program())

    def batch(self, *flags: str) -> tuple[float, int]:
        """The seconds and peak bytes of a batch."""
        where = ("-o", str(self._job.parent), "--job-name", self._job.name)
        arguments = ("batch", str(self.folder / "cup.toml"), *where, "-q", "--json", *flags)
        return self._drydock.command(self.output, *arguments)

    def plan(self, kept: int, new: int) -> tuple[float, int]:
        """The seconds and peak bytes of a dry run, which must find these numbers of trials."""
        measured = self.batch("--dry-run")
        forecast = self.printed()["forecast"]
        if (forecast["kept"], forecast["new"]) != (kept, new):
            raise BenchError(f"expected {kept} kept and {new} new trials; see {self.output}")
        return measured

    def printed(self) -> Any:
        return json.loads(self.output.read_text())

    def _configure(self, attempts: int) -> None:
        keys = 'name = "bench"\ntasks = ["tasks"]\nsubmissions = "in"\nattack = false\n'
        self._write("cup.toml", f"{keys}attempts = {attempts}\n")

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
