"""Compares the dollars that drydock reports with those that the model server billed."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# At this price, a token is a millionth of a dollar. All sums here are whole numbers of tokens.
PRICE = "1,1,1"
TOKENS_PER_USD = 10**6


@dataclass
class Charge:
    """One call that the server billed. Times are those of `time.monotonic`."""

    tokens: int
    # The server broke off its reply before it reported the usage.
    cut: bool = False
    began: float = field(default_factory=time.monotonic)
    ended: float = math.inf


class Stop(NamedTuple):
    """A time in which drydock was being killed or stopped. It ends once the process is gone."""

    began: float
    ended: float


class Account:
    def __init__(
        self, charges: Sequence[Charge], stops: Sequence[Stop], spent: float, estimated: float
    ) -> None:
        self._served = sum(charge.tokens for charge in charges)
        self._spent = round(spent * TOKENS_PER_USD)
        self._estimated = round(estimated * TOKENS_PER_USD)
        self._was_stopped = bool(stops)
        # Calls whose usage drydock cannot have seen, and calls whose usage it may have missed.
        self._cut: list[int] = []
        self._unanswered: list[int] = []
        self._doubtful: list[int] = []
        for charge in charges:
            if charge.cut:
                self._cut.append(charge.tokens)
            elif any(charge.began < stop.ended < charge.ended for stop in stops):
                self._unanswered.append(charge.tokens)
            elif any(stop.began <= charge.ended <= stop.ended for stop in stops):
                self._doubtful.append(charge.tokens)
        self._uncounted = self._served - (self._spent - self._estimated)
        self._missed = self._uncounted - sum(self._cut) - sum(self._unanswered)

    def figures(self) -> dict[str, str]:
        return {
            "billed by the server": _usd(self._served),
            "spent_usd": _usd(self._spent),
            "estimated_usd": _usd(self._estimated),
            "billed - (spent - estimated)": _usd(self._uncounted),
            f"  {len(self._cut)} cut": _usd(sum(self._cut)),
            f"  {len(self._unanswered)} in flight at a stop": _usd(sum(self._unanswered)),
            f"  of {len(self._doubtful)} that ended during one": _usd(self._missed),
        }

    def problems(self) -> Iterator[str]:
        if self._missed < 0:
            yield f"drydock counts {_usd(-self._missed)} that the server never reported to it"
        elif not _is_sum_of_some(self._missed, self._doubtful):
            yield f"{_usd(self._missed)} is missing, and is not the price of calls that a stop hit"
        if self._uncounted > 0 and self._estimated <= 0:
            yield "some calls never reported their usage, but nothing is marked as estimated"
        if self._estimated and not self._cut and not self._was_stopped:
            yield f"{_usd(self._estimated)} is estimated, but no call was cut or stopped"


def _is_sum_of_some(total: int, amounts: Sequence[int]) -> bool:
    # Bit N is set if some of the amounts so far add up to N.
    sums = 1
    for amount in amounts:
        sums |= sums << amount
    return bool(sums >> total & 1)


def _usd(tokens: int) -> str:
    return f"${tokens / TOKENS_PER_USD:.6f}"
