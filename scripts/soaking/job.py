"""Runs one job under faults, and resumes it whenever drydock stops, until it is complete."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from .engine import Proxy, SoakError, containers, docker
from .plan import Plan

INCOMPLETE = 3
STOP_SECONDS = 10
STALL_TIMEOUT_SECONDS = 600
MAX_RESUMES_WITHOUT_PROGRESS = 3


class Job:
    def __init__(
        self, drydock: Path, folder: Path, plan: Plan, random: Random, concurrency: int
    ) -> None:
        self.injected: Counter[str] = Counter()
        self.problems: list[str] = []
        self.pids: list[int] = []
        self.log = folder / "stderr.log"
        self._drydock, self._folder, self._plan, self._random = drydock, folder, plan, random
        self._concurrency = concurrency
        self._results = folder / "results/soak"
        self._proxy = Proxy(folder / "engine.sock")
        # Results as they were first seen. No resume may change one.
        self._finished: dict[str, bytes] = {}

    def run(self, agent: str, every: int) -> None:
        """Runs the job with a fault about `every` so many trials, and then checks it."""
        faults, next_fault_at, idle_resumes = self._faults(), 1, 0
        self._start("run", "tasks", f"-a{agent}", f"-k{self._plan.attempts}", "--job-name=soak")
        try:
            while True:
                if self._await_trials(next_fault_at):
                    # Otherwise every fault would come just as a trial ends.
                    time.sleep(self._random.random())
                    name, inject = next(faults)
                    self.injected[name] += inject()
                    next_fault_at = self._ended() + self._random.randint(1, 2 * every - 1)
                    continue
                code = self._process.returncode
                idle_resumes = 0 if self._compare_results() else idle_resumes + 1
                if code == 0:
                    break
                if code not in (INCOMPLETE, -9) or idle_resumes > MAX_RESUMES_WITHOUT_PROGRESS:
                    raise SoakError(f"drydock exited with {code}")
                self._start("resume", str(self._results))
        finally:
            self._process.terminate()
            self._process.wait()
        report = json.loads((self._folder / "report.json").read_bytes())
        self.problems += self._plan.problems_in(self._results, report)
        self.problems += (f"container {it} was left behind" for it in containers(self.pids, "-a"))

    def _start(self, *arguments: str) -> None:
        command = [str(self._drydock), *arguments, f"-n{self._concurrency}", "--json"]
        env = {**os.environ, "DOCKER_HOST": self._proxy.host, "DRYDOCK_ENGINE_TIMEOUT": "60"}
        with self.log.open("ab") as log, (self._folder / "report.json").open("wb") as report:
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=report,
                stderr=log,
            )
        self.pids.append(self._process.pid)

    def _ended(self) -> int:
        names = os.listdir(self._results) if self._results.exists() else []
        return len(self._plan.trials.keys() & names)

    def _await_trials(self, count: int) -> bool:
        """Waits until `count` trials have ended, and says whether drydock still runs."""
        seen, since = -1, 0.0
        while self._process.poll() is None:
            if (ended := self._ended()) >= count:
                return True
            if ended != seen:
                seen, since = ended, time.monotonic()
            elif time.monotonic() - since > STALL_TIMEOUT_SECONDS:
                raise SoakError(f"no trial has ended for {STALL_TIMEOUT_SECONDS} s")
            time.sleep(0.2)
        return False

    def _compare_results(self) -> bool:
        """Checks that no finished trial has changed, and says whether there are new ones."""
        before, self._finished = self._finished, self._plan.finished(self._results)
        changed = (name for name, text in before.items() if self._finished.get(name) != text)
        self.problems += (f"{name} had finished, and was lost or run again" for name in changed)
        return len(self._finished) > len(before)

    def _faults(self) -> Iterator[tuple[str, Callable[[], bool]]]:
        """Every fault in turn, in an order that the seed decides. Each returns whether it hit."""
        random, proxy = self._random, self._proxy

        def while_running(fault: Callable[[], None]) -> Callable[[], bool]:
            def inject() -> bool:
                if is_running := self._process.poll() is None:
                    fault()
                return is_running

            return inject

        faults = {
            "container removed": lambda: self._interfere("rm", "--force"),
            "container killed": lambda: self._interfere("kill"),
            "container paused": lambda: self._interfere("pause"),
            "streams cut": while_running(proxy.cut),
            "engine away": while_running(lambda: proxy.go_down(random.uniform(1, 8))),
            "engine hung": while_running(lambda: proxy.hang(random.uniform(1, 8))),
            "kill -9": while_running(self._kill),
        }
        self.injected.update(dict.fromkeys(faults, 0))
        while True:
            yield from random.sample(list(faults.items()), len(faults))

    def _running(self) -> list[str]:
        return containers(self.pids[-1:], "--filter", "status=running")

    def _interfere(self, *command: str) -> bool:
        # A container may end between being listed and getting the command.
        while self._process.poll() is None:
            if any(docker(*command, it).returncode == 0 for it in self._running()[:1]):
                return True
        return False

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
        deadline = time.monotonic() + STOP_SECONDS
        # The engine first finishes the calls that were in flight.
        time.sleep(3)
        while running := self._running():
            if time.monotonic() > deadline:
                self.problems.append(f"{running} still ran {STOP_SECONDS} s after kill -9")
                break
            time.sleep(0.2)
