"""Runs one job in drydock or Harbor, times it, and checks that every trial scored 1."""

from __future__ import annotations

import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .monitor import ProcessMonitor

PROBE = Path(__file__).parent / "probe"


class BenchError(Exception):
    """Something that was measured did not do its work."""


class Job(NamedTuple):
    """A job in which every trial scored 1."""

    seconds: float
    # Of the harness's largest process. It is never below this script's size, which a fork inherits.
    peak_bytes: int
    folder: Path

    def measured(self) -> Any:
        """What the probe agent measured in the job's one trial."""
        for file in self.folder.glob("*/agent/measured.json"):
            return json.loads(file.read_text())
        raise BenchError(f"the probe left no measured.json in {self.folder}")


class Harness:
    """A program that takes Harbor's `run` flags and writes its results."""

    def __init__(self, label: str, program: str, scratch: Path, probe: str) -> None:
        self.label = label
        self.program, self._scratch, self._probe = program, scratch, probe
        self._flags: list[str] = []
        self._env = {**os.environ, "BENCH_API_KEY": "for-the-scripted-server"}

    def run(
        self,
        task: Path,
        *flags: str,
        agent: str | None = None,
        trials: int = 1,
        while_running: Callable[[ProcessMonitor], None] | None = None,
    ) -> Job:
        """Runs the probe agent, or a built-in `agent`, `trials` times on `task`."""
        jobs = Path(tempfile.mkdtemp(prefix="jobs-", dir=self._scratch))
        command = [self.program, "run", "-p", str(task), "-a", agent or self._probe]
        command += ["-k", str(trials), "-o", str(jobs), "--job-name", "job", "-q", "-y"]
        command += [*self._flags, *flags]
        log = jobs / "output.log"
        exit_code, seconds, peak_bytes = self._time(command, log, while_running)

        rewards = [_reward(file) for file in jobs.glob("job/*/result.json")]
        if exit_code != 0 or rewards != [1] * trials:
            solved = f"{rewards.count(1)} of {trials} trials solved"
            raise BenchError(f"{self.label}: exit code {exit_code}, {solved}; see {log}")
        return Job(seconds, peak_bytes, jobs / "job")

    def command(self, output: Path, *arguments: str) -> tuple[float, int]:
        """The seconds and peak bytes of any other command, which must succeed."""
        exit_code, seconds, peak_bytes = self._time([self.program, *arguments], output)
        if exit_code != 0:
            raise BenchError(f"{self.label}: exit code {exit_code}; see {output}")
        return seconds, peak_bytes

    def start(self, log: Path, *arguments: str) -> subprocess.Popen[bytes]:
        """Starts any other command. Its output is piped, and its messages are added to `log`."""
        with log.open("ab") as messages:
            return subprocess.Popen(
                [self.program, *arguments],
                cwd=self._scratch,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=messages,
            )

    def _time(
        self,
        command: list[str],
        log: Path,
        while_running: Callable[[ProcessMonitor], None] | None = None,
    ) -> tuple[int, float, int]:
        with log.open("wb") as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=self._scratch,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        with process:
            try:
                if while_running:
                    while_running(ProcessMonitor(process.pid))
                _, status, usage = os.wait4(process.pid, 0)
            except KeyboardInterrupt:
                process.wait()  # Ctrl-C reached it too, and it is removing its containers.
                raise
            seconds = time.perf_counter() - began
            process.returncode = os.waitstatus_to_exitcode(status)
        unit = 1 if sys.platform == "darwin" else 1024
        return process.returncode, seconds, usage.ru_maxrss * unit


class Drydock(Harness):
    """drydock, with every default."""

    def __init__(self, program: str, scratch: Path) -> None:
        super().__init__("drydock", program, scratch, probe=str(PROBE))
        self._env["XDG_CACHE_HOME"] = str(scratch / "cache")

    def with_flags(self, *flags: str) -> Drydock:
        """The same program, given `flags` in every run."""
        other = copy.copy(self)
        other._flags = [*self._flags, *flags]
        return other

    def with_variables(self, variables: Mapping[str, str]) -> Drydock:
        """The same program, with `variables` in its environment."""
        other = copy.copy(self)
        other._env = {**self._env, **variables}
        return other


class Harbor(Harness):
    """Harbor, offline. As shipped it waits 10 s for each container to stop; tuned, it does not."""

    def __init__(self, program: str, scratch: Path, tuned: bool) -> None:
        label = "Harbor, tuned" if tuned else "Harbor, as shipped"
        super().__init__(label, program, scratch, probe="agent:Agent")
        self._tuning = {"stop_grace_period": "0s"} if tuned else {}
        self._flags = self._compose_flags({"network_mode": "none"})
        self._env.update(
            HARBOR_TELEMETRY="0", LITELLM_LOCAL_MODEL_COST_MAP="True", PYTHONPATH=str(PROBE)
        )

    def with_service(self, service: Mapping[str, object]) -> Harbor:
        """The same program, with these Compose settings in place of `network_mode: none`."""
        other = copy.copy(self)
        other._flags = self._compose_flags(service)
        return other

    def _compose_flags(self, service: Mapping[str, object]) -> list[str]:
        compose = Path(tempfile.mkdtemp(dir=self._scratch)) / "compose.yaml"
        compose.write_text(json.dumps({"services": {"main": {**service, **self._tuning}}}))
        return ["--extra-docker-compose", str(compose)]


def _reward(result: Path) -> object:
    verifier = json.loads(result.read_text()).get("verifier_result") or {}
    return (verifier.get("rewards") or {}).get("reward")
