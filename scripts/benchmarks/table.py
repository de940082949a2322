"""Figures, and how they are printed."""

from __future__ import annotations

from typing import NamedTuple

_SCALES = {"s": 1.0, "ms": 1e3, "MB": 1e-6, "%": 100.0, "": 1.0}


class Figure(NamedTuple):
    """One line of a row. `value` is in seconds, bytes or ones, and is shown in `unit`."""

    label: str
    value: float
    unit: str
    note: str = ""

    def against(self, other: Figure) -> Figure:
        """This figure, with its ratio to `other` as the note."""
        return self._replace(note=f"{self.value / other.value:.2f}x {other.label}")


def render(figures: list[Figure]) -> str:
    """Aligned lines."""
    return "\n".join(
        f"  {label:30}{value * _SCALES[unit]:10.2f} {unit:4}{note}".rstrip()
        for label, value, unit, note in figures
    )
