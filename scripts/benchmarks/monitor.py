"""What a running process, and the machine, are using. It needs Linux's /proc."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

_SAMPLE_GAP_SEC = 0.02


class ProcessMonitor:
    """Reads the CPU time, memory and open files of a child that has not been waited for."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}")

    def is_running(self) -> bool:
        return self._stat()[0] != "Z"

    def cpu_seconds(self) -> float:
        user, system = self._stat()[11:13]
        return _seconds(int(user) + int(system))

    def resident_bytes(self) -> int:
        return self._size("VmRSS:")

    def peak_bytes(self) -> int:
        return self._size("VmHWM:")

    def sockets(self) -> int:
        return sum(file.is_socket() for file in (self._folder / "fd").iterdir())

    def peaks(self) -> tuple[int, int]:
        """Waits for its end, and gives the most bytes that it held and the most files seen open."""
        size = files = 0
        while self.is_running():
            with suppress(OSError):  # It has just exited.
                size = max(size, self._size("VmHWM:"))
                files = max(files, len(os.listdir(self._folder / "fd")))
            time.sleep(_SAMPLE_GAP_SEC)
        return size, files

    def _stat(self) -> list[str]:
        return (self._folder / "stat").read_text().rpartition(")")[2].split()

    def _size(self, name: str) -> int:
        lines = (self._folder / "status").read_text().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(name))


def machine_cpu_seconds() -> float:
    """How long the machine's cores have been busy, summed."""
    user, nice, system, _, _, irq, soft_irq = Path("/proc/stat").read_text().split()[1:8]
    return _seconds(sum(map(int, (user, nice, system, irq, soft_irq))))


def _seconds(ticks: int) -> float:
    return ticks / os.sysconf("SC_CLK_TCK")
