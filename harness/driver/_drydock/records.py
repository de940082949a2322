"""The values that an agent gets and fills in, with the field names of Harbor's."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


class Record(SimpleNamespace):
    """Named fields, with the part of a pydantic model's interface that agents use."""

    def model_dump(self, *, exclude_none: bool = False, **_options: object) -> dict[str, Any]:
        """The fields as a dictionary."""
        fields = vars(self).items()
        return {name: value for name, value in fields if value is not None or not exclude_none}


class ExecResult(Record):
    """How a command ended. Its standard error is part of `stdout`."""

    stdout: str | None = None
    stderr: str | None = None
    return_code: int
    truncated: bool = False
    out_of_memory: bool = False


class AgentContext(Record):
    """What an agent is told about its run, and where it reports what it used."""

    # Slots are left out of `vars()`, so `env`, which may hold keys, is never dumped or printed.
    __slots__ = ("_read_deadline", "env")

    def __init__(self, **fields: Any) -> None:
        self.env: dict[str, str] = {}
        self._read_deadline: Callable[[], float | None] = lambda: None
        self.n_input_tokens: int | None = None
        self.n_cache_tokens: int | None = None
        self.n_output_tokens: int | None = None
        self.cost_usd: float | None = None
        self.model_usage: dict[str, Any] | None = None
        self.rollout_details: list[Any] | None = None
        self.metadata: dict[str, Any] | None = None
        for name, value in fields.items():
            setattr(self, name, value)

    @property
    def deadline(self) -> float | None:
        """When the agent is stopped, as Unix time. It can move, unless the agent assigns it."""
        return self._read_deadline()

    @deadline.setter
    def deadline(self, value: float | None) -> None:
        self._read_deadline = lambda: value

    def is_empty(self) -> bool:
        """Whether the agent has reported nothing."""
        return not self.model_dump(exclude_none=True)
