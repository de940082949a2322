"""The base class of Harbor agents."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from pathlib import Path

from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import MCPServerConfig
from harbor.models.trial.paths import EnvironmentPaths
from harbor.models.trial.result import AgentInfo, ModelInfo


class BaseAgent(ABC):
    """Keeps what an agent is built with. A subclass has `name`, `version`, `setup` and `run`."""

    SUPPORTS_ATIF = False
    session_id: str | None = None

    def __init__(
        self,
        logs_dir: Path,
        model_name: str | None = None,
        logger: logging.Logger | None = None,
        mcp_servers: list[MCPServerConfig] | None = None,
        skills_dir: str | None = None,
        *,
        extra_env: dict[str, str] | None = None,
        **kwargs: object,
    ) -> None:
        self.logs_dir = logs_dir
        self.environment_logs_dir = EnvironmentPaths.agent_dir
        self.model_name = model_name
        self.logger = logger or logging.getLogger(__name__)
        self.mcp_servers = mcp_servers or []
        self.skills_dir = skills_dir
        self._extra_env = dict(extra_env or {})
        provider, slash, name = (model_name or "").partition("/")
        self._parsed_model_provider = provider if slash else None
        self._parsed_model_name = name if slash else model_name

    @staticmethod
    @abstractmethod
    def name() -> str:
        """The agent's name."""

    @abstractmethod
    def version(self) -> str | None:
        """The agent's version."""

    @abstractmethod
    async def setup(self, environment: BaseEnvironment) -> None:
        """Prepares the environment, before the clock starts."""

    @abstractmethod
    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> str | None:
        """Does the task."""

    def populate_context_post_run(self, context: AgentContext) -> None:  # noqa: B027
        """Fills `context` from the files in `logs_dir`, if `run` left it empty."""

    @property
    def extra_env(self) -> dict[str, str]:
        """The agent's variables, which its commands get too."""
        return dict(self._extra_env)

    @classmethod
    def import_path(cls) -> str:
        """The class as `module:Class`."""
        return f"{cls.__module__}:{cls.__name__}"

    def to_agent_info(self) -> AgentInfo:
        """The agent's name, version and model."""
        model = ModelInfo(name=self._parsed_model_name, provider=self._parsed_model_provider)
        return AgentInfo(
            name=self.name(),
            version=self.version() or "unknown",
            model_info=model if self.model_name else None,
        )

    def _get_env(self, *names: str) -> str | None:
        sources = (self._extra_env, os.environ)
        return next((env[name] for env in sources for name in names if name in env), None)
