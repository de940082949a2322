"""The drydock process that runs the soak's job, and each one that resumes it."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from .engine import SoakError
from .money import Stop

INCOMPLETE = 3
INTERRUPTED = 130
EXIT_TIMEOUT_SECONDS = 120
# A reply that the server sent this long before a kill may not have been read and recorded yet.
READING_SECONDS = 1.0
# drydock gives no notice when it stops a job by itself. This is how long it may take over that.
WINDING_DOWN_SECONDS = 5.0


class Drydock:
    def __init__(
        self, binary: Path, folder: Path, env: Mapping[str, str], concurrency: int
    ) -> None:
        self.pids: list[int] = []
        self.stops: list[Stop] = []
        self.log = folder / "stderr.log"
        self.report = folder / "report.json"
        self.results = folder / "results/soak"
        self._binary, self._folder, self._concurrency = binary, folder, concurrency
        self._env = {**os.environ, **env}
        self._watcher: threading.Thread
        self._process: subprocess.Popen[bytes] | None = None
        self._signalled = False
        self._exited_at: float | None = None
        # Under nohup, drydock would inherit an ignored SIGHUP. It does not inherit a handler.
        for number in (signal.SIGHUP, signal.SIGINT):
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def run(self, *flags: str) -> None:
        self._start("run", "tasks", f"--job-name={self.results.name}", *flags)

    def resume(self) -> None:
        self._start("resume", str(self.results))

    def json_report(self) -> bytes:
        command = [str(self._binary), "report", str(self.results), "--format", "json"]
        ran = subprocess.run(command, env=self._env, capture_output=True, check=False)
        if ran.returncode:
            raise SoakError(f"drydock report failed: {ran.stderr.decode().strip()}")
        return ran.stdout

    def is_running(self) -> bool:
        return self._process is not None and self._exited_at is None

    def has_completed(self) -> bool:
        """Whether the process, which has exited, finished the job. Call it once for each."""
        assert self._process is not None and self._exited_at is not None
        code = self._process.returncode
        if code == INCOMPLETE and not self._signalled:
            self.stops.append(Stop(self._exited_at - WINDING_DOWN_SECONDS, self._exited_at))
        elif code != 0 and not self._signalled:
            raise SoakError(f"drydock exited with {code}")
        return code == 0

    def stop(self, number: signal.Signals) -> bool:
        """Sends a signal that ends drydock, waits for that, and says whether the signal did it."""
        if self._process is None or not self.is_running():
            return False
        began = time.monotonic()
        self._process.send_signal(number)
        self._watcher.join(EXIT_TIMEOUT_SECONDS)
        if self._exited_at is None:
            raise SoakError(f"drydock still runs long after {number.name}")
        code = self._process.returncode
        self._signalled = True
        self.stops.append(Stop(began - READING_SECONDS, self._exited_at))
        expected = -number if number == signal.SIGKILL else INTERRUPTED
        # The job may have been ending by itself.
        if code not in (expected, 0, INCOMPLETE):
            raise SoakError(f"drydock exited with {code} after {number.name}, not {expected}")
        return code == expected

    def send(self, number: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def close(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._watcher.join(EXIT_TIMEOUT_SECONDS)
            self._process.kill()

    def _start(self, *arguments: str) -> None:
        command = [str(self._binary), *arguments, f"-n{self._concurrency}", "--json"]
        with self.log.open("ab") as log, self.report.open("wb") as report:
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=report,
                stderr=log,
            )
        self._signalled, self._exited_at = False, None
        self.pids.append(self._process.pid)
        self._watcher = threading.Thread(target=self._watch, args=[self._process], daemon=True)
        self._watcher.start()

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        """Notes the time of the exit, which may come while the soak is busy with a fault."""
        process.wait()
        self._exited_at = time.monotonic()
