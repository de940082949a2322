"""The environment and what its commands return."""

from _drydock.environment import Environment as BaseEnvironment
from _drydock.records import ExecResult

__all__ = ["BaseEnvironment", "ExecResult"]
