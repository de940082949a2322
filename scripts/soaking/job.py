"""Runs one job under faults, and resumes it whenever drydock stops, until it is complete."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from .engine import SoakError, containers
from .faults import FAULTS, Faults
from .plan import Plan
from .schedule import Schedule

STALL_TIMEOUT_SECONDS = 600
MAX_RESUMES_WITHOUT_PROGRESS = 3


class Job:
    def __init__(self, plan: Plan, faults: Faults, schedule: Schedule) -> None:
        self._plan, self._faults, self._schedule = plan, faults, schedule
        self._drydock = faults.drydock
        # The result files that have a reward, as they were first seen. No resume may change one.
        self._finished: dict[str, bytes] = {}

    def run(self, flags: Sequence[str]) -> list[str]:
        """Runs the job to its end, and returns what went wrong."""
        drydock = self._drydock
        try:
            drydock.run(f"-k{self._plan.attempts}", *flags)
            self._run_with_faults()
        finally:
            drydock.close()
            self._faults.builder.remove_images()
        changed = (name for name, text in self._finished.items() if self._result(name) != text)
        return [
            *self._faults.problems,
            *(f"{name} had finished, and was lost or run again" for name in changed),
            *self._plan.problems_in(drydock.results, json.loads(drydock.report.read_bytes())),
            *(f"container {it} was left behind" for it in containers(drydock.pids, "-a")),
        ]

    def _run_with_faults(self) -> None:
        next_fault_at = 1 if self._schedule.hits else math.inf
        finished_at_resume, idle_resumes = 0, 0
        while True:
            if self._await_trials(next_fault_at):
                self._inject()
                finished = self._count_finished()
                next_fault_at = finished + self._schedule.gap(len(self._plan.trials) - finished)
                continue
            if self._drydock.has_completed():
                return
            finished = self._count_finished()
            idle_resumes = 0 if finished > finished_at_resume else idle_resumes + 1
            if idle_resumes > MAX_RESUMES_WITHOUT_PROGRESS:
                raise SoakError(f"{idle_resumes} resumes in a row finished no trial")
            finished_at_resume = finished
            self._drydock.resume()

    def _inject(self) -> None:
        # Otherwise every fault would come just as a trial ends.
        time.sleep(self._faults.random.random() / 2)
        if self._drydock.is_running():
            kind = self._schedule.due()
            with self._drydock.log.open("a") as log:
                print(f"soak: {time.strftime('%H:%M:%S', time.gmtime())} {kind}", file=log)
            if FAULTS[kind](self._faults):
                self._schedule.record_hit()

    def _await_trials(self, count: float) -> bool:
        """Waits until `count` trials have a reward, and says whether drydock still runs."""
        seen, since = -1, 0.0
        while self._drydock.is_running():
            if (finished := self._count_finished()) >= count:
                return True
            if finished != seen:
                seen, since = finished, time.monotonic()
            elif time.monotonic() - since > STALL_TIMEOUT_SECONDS:
                raise SoakError(f"no trial has ended for {STALL_TIMEOUT_SECONDS} s")
            time.sleep(0.2)
        return False

    def _count_finished(self) -> int:
        results = self._drydock.results
        names = set(os.listdir(results)) if results.exists() else set()
        for name in (names & self._plan.trials.keys()) - self._finished.keys():
            text = self._result(name)
            if text and json.loads(text)["verifier_result"]:
                self._finished[name] = text
        return len(self._finished)

    def _result(self, trial: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._drydock.results / trial / "result.json").read_bytes()
        return None
