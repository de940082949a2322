"""The faults of the engine, the builder and the machine. The provider has its own."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from random import Random

from .builder import Builder
from .engine import Proxy, containers, docker
from .plan import AGENT_TIMEOUT_SECONDS
from .process import Drydock
from .provider import Provider

STOP_SECONDS = 10
# The longest wait for the moment at which a fault does the most harm.
WAIT_SECONDS = 60
# Beside this many, a task gets too little CPU to finish within its timeout.
BUSY_PROCESSES_PER_CORE = 16
# It ends by itself if the soak is killed.
_BUSY_LOOP = 'while kill -0 "$PPID"; do :; done'


@dataclass
class Faults:
    """Each method causes one fault, and returns whether it hit."""

    drydock: Drydock
    proxy: Proxy
    builder: Builder
    # `None` if the agent calls no model.
    provider: Provider | None
    random: Random
    problems: list[str] = field(default_factory=list)

    def command(self, *command: str) -> bool:
        # A container may end between being listed and getting the command.
        while self.drydock.is_running():
            if any(docker(*command, it).returncode == 0 for it in self._running()[:1]):
                return True
        return False

    def cut_streams(self) -> bool:
        self.proxy.cut()
        return True

    def take_engine_away(self) -> bool:
        self.proxy.go_down(self.random.uniform(1, 8))
        return True

    def hang_engine(self) -> bool:
        self.proxy.hang(self.random.uniform(1, 8))
        return True

    def kill(self) -> bool:
        with self._call_in_flight():
            hit = self.drydock.stop(signal.SIGKILL)
        deadline = time.monotonic() + STOP_SECONDS
        # The engine first finishes the calls that were in flight.
        time.sleep(3)
        while running := self._running():
            if time.monotonic() > deadline:
                self.problems.append(f"{running} still ran {STOP_SECONDS} s after kill -9")
                break
            time.sleep(0.2)
        return hit

    def hang_up(self) -> bool:
        with self._call_in_flight():
            return self.drydock.stop(signal.SIGHUP)

    def suspend(self, seconds: float) -> bool:
        try:
            with self._call_in_flight():
                self.drydock.send(signal.SIGSTOP)
            time.sleep(seconds)
        finally:
            self.drydock.send(signal.SIGCONT)
        return self.drydock.is_running()

    def load_cpu(self) -> bool:
        with ExitStack() as busy:
            with self._call_in_flight(needs_cpu=True):
                for _ in range(BUSY_PROCESSES_PER_CORE * len(os.sched_getaffinity(0))):
                    # Linux may share the CPU out by session, and not by process.
                    process = subprocess.Popen(["sh", "-c", _BUSY_LOOP], start_new_session=True)
                    busy.enter_context(process)
                    busy.callback(process.kill)
                hit = self.drydock.is_running()
            self._wait_for(lambda: False, AGENT_TIMEOUT_SECONDS + 1)
        return hit

    def break_builder(self) -> bool:
        """Resumes the job with some of its images gone, and no way to build them for a while."""
        if not self.drydock.stop(signal.SIGINT):
            return False
        self.builder.remove_images()
        with self.builder.broken():
            self.drydock.resume()
            self._wait_for(self.builder.has_refused, WAIT_SECONDS)
            self._wait_for(lambda: False, self.random.uniform(1, 8))
        return self.builder.has_refused()

    @contextmanager
    def _call_in_flight(self, needs_cpu: bool = False) -> Iterator[None]:
        """Waits for a model call, and keeps it unanswered for the length of a block."""
        if self.provider is None:
            yield
            return
        with self.provider.holding(needs_cpu) as hold:
            self._wait_for(hold.caught.is_set, WAIT_SECONDS)
            yield

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        """Waits until `condition` holds, `seconds` have passed, or drydock has exited."""
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and self.drydock.is_running():
            time.sleep(0.05)

    def _running(self) -> list[str]:
        return containers(self.drydock.pids[-1:], "--filter", "status=running")


FAULTS: dict[str, Callable[[Faults], bool]] = {
    "container removed": lambda faults: faults.command("rm", "--force"),
    "container killed": lambda faults: faults.command("kill"),
    "container paused": lambda faults: faults.command("pause"),
    "streams cut": Faults.cut_streams,
    "engine away": Faults.take_engine_away,
    "engine hung": Faults.hang_engine,
    "kill -9": Faults.kill,
    "SIGHUP": Faults.hang_up,
    "short suspension": lambda faults: faults.suspend(faults.random.uniform(0.5, 4)),
    "long suspension": lambda faults: faults.suspend(AGENT_TIMEOUT_SECONDS + 1),
    "CPU load": Faults.load_cpu,
    "builder broken": Faults.break_builder,
}
