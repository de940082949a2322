"""The order in which faults come."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from random import Random

# These outlast the agent's timeout or rebuild images. In every round, they would take up most of a
# long run.
SLOW_FAULTS = ("long suspension", "CPU load", "builder broken", "long outage")
SLOW_EVERY_ROUNDS = 3


class Schedule:
    """Deals out kinds of fault in rounds. The first round has every kind."""

    def __init__(self, kinds: Sequence[str], every: int, random: Random) -> None:
        self.hits = dict.fromkeys(kinds, 0)
        self._every, self._random = every, random
        self._due: str | None = None
        self._order = self._rounds(list(kinds))

    def due(self) -> str:
        """The next kind of fault. It stays the same until `record_hit` is called."""
        self._due = self._due or next(self._order)
        return self._due

    def record_hit(self) -> None:
        self.hits[self.due()] += 1
        self._due = None

    def gap(self, trials_left: int) -> int:
        """How many trials to let pass. It leaves room for the kinds that have not hit yet."""
        gap = self._random.randint(1, 2 * self._every - 1)
        if waiting := len(self.missed()):
            # Trials also end while a fault lasts, so the gaps take only a third of those left.
            return max(1, min(gap, trials_left // (3 * waiting)))
        return gap

    def missed(self) -> list[str]:
        return [kind for kind, hits in self.hits.items() if not hits]

    def _rounds(self, kinds: list[str]) -> Iterator[str]:
        for number in itertools.count():
            self._random.shuffle(kinds)
            with_slow = number % SLOW_EVERY_ROUNDS == 0
            yield from [kind for kind in kinds if with_slow or kind not in SLOW_FAULTS]
