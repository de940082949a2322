"""A stand-in for the part of Harbor that an agent imports, used where Harbor is not installed."""

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext

__all__ = ["AgentContext", "BaseAgent", "BaseEnvironment", "ExecResult"]
