"""How an agent describes itself."""

from __future__ import annotations

from _drydock.records import Record


class ModelInfo(Record):
    """A model and who serves it."""

    name: str
    provider: str | None = None


class AgentInfo(Record):
    """An agent and its model."""

    name: str
    version: str
    model_info: ModelInfo | None = None
