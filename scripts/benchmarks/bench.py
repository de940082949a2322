"""The programs, folder and sizes that each row of the benchmark works with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .harnesses import Drydock, Harbor
from .task import write_task


class Sizes(NamedTuple):
    """How much work each row does."""

    repeats: int
    exec_rounds: int
    flood_bytes: int
    model_calls: int
    trials: int
    waiting_trials: int
    idle_seconds: float
    many_trials: int


FULL = Sizes(
    repeats=3,
    exec_rounds=25,
    flood_bytes=10**9,
    model_calls=500,
    trials=16,
    waiting_trials=64,
    idle_seconds=20,
    many_trials=2000,
)
QUICK = Sizes(
    repeats=1,
    exec_rounds=1,
    flood_bytes=2 * 10**7,
    model_calls=20,
    trials=2,
    waiting_trials=4,
    idle_seconds=1,
    many_trials=10,
)


class Bench(NamedTuple):
    """What a row measures, and where it works."""

    drydock: Drydock
    peers: Sequence[Harbor]
    scratch: Path
    sizes: Sizes
    baseagent: str
    swerex: str | None

    def warm_up(self) -> None:
        """Makes the images and fills the caches, so that no row pays for that."""
        for harness in (self.drydock, *self.peers[-1:]):
            harness.run(write_task(self.scratch))
