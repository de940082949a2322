"""Where an agent reports what it used."""

from _drydock.records import AgentContext

__all__ = ["AgentContext"]
