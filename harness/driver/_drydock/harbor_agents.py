"""Does for Harbor's own agents, and for classes built on them, what Harbor's runner would."""

from __future__ import annotations

import enum
import re
import sys
from collections.abc import Mapping
from typing import Any

from . import models
from .bridge import Json

BASE = "harbor.agents.base"
INSTALLED_BASE = "harbor.agents.installed.base"
# An installation has no gateway, and an adapter's constructor may still ask for one.
NO_GATEWAY = {"API_KEY": "none", "BASE_URL": "http://127.0.0.1:1"}


class Stage(enum.Enum):
    """How far the agent's installation in the task's container has come."""

    ORDINARY = "ordinary"
    """It has no saved installation, so its `setup` does whatever it needs."""
    INSTALLING = "installing"
    """It only installs itself, and the container is then saved."""
    INSTALLED = "installed"
    """The container started from the saved installation."""


def is_agent(agent: object) -> bool:
    """Whether `agent` is a `BaseAgent`, from Harbor or the stand-in. Imports neither."""
    return isinstance(agent, getattr(sys.modules.get(BASE), "BaseAgent", ()))


def is_adapter(agent_class: Any) -> bool:
    """Whether the class is, or is built on, one of the agents that Harbor ships."""
    modules = [base.__module__ for base in getattr(agent_class, "__mro__", ())]
    return any(module.startswith("harbor.agents.") and module != BASE for module in modules)


def runs_in_task(agent: object) -> bool:
    """Whether `agent` installs a program in the task's container, and runs that."""
    return isinstance(agent, getattr(sys.modules.get(INSTALLED_BASE), "BaseInstalledAgent", ()))


def has_log_parser(agent: object) -> bool:
    """Whether `agent` has a `populate_context_post_run` other than the base class's empty one."""
    method = getattr(agent, "populate_context_post_run", None)
    return callable(method) and getattr(method, "__module__", None) != BASE


def variables_without_gateway() -> dict[str, str]:
    """Stand-ins for the gateway's variables."""
    return {
        f"{provider.upper()}_{name}": value
        for provider in models.GATEWAY_PROVIDERS
        for name, value in NO_GATEWAY.items()
    }


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """An adapter's variables, which its commands get too."""
    # The gateway is on the loopback, where plain HTTP exposes nothing.
    plain_http = {"HARBOR_ALLOW_INSECURE_MODEL_BASE_URL": "true"}
    return {**plain_http, **models.OFFLINE, **env}


def model_arguments(adapter: Any, model: str, env: Mapping[str, str]) -> Json:
    """The constructor's arguments that send an adapter's model calls to the gateway."""
    connection = getattr(adapter, "MODEL_CONNECTION", None)
    if _uses_litellm(adapter):
        return {"model_name": models.litellm_name(model, env)}
    spoken = [str(name) for name in getattr(connection, "supported_api_formats", [])]
    if not spoken:
        # Few of these know DeepSeek by name, and its API is OpenAI's.
        only_prefix = "openai" if model.startswith("deepseek/") else None
        return {"model_name": models.litellm_name(model, env, only_prefix)}
    shared = [name for name in models.api_formats(model, env) if name in spoken]
    api_format = (shared or spoken)[0]
    model_name = models.litellm_name(model, env, models.PREFIXES.get(api_format))
    return {"model_name": model_name, "model_api_format": api_format}


def _uses_litellm(adapter: Any) -> bool:
    """Such an adapter gets the provider's own name, from which LiteLLM knows the model's limits."""
    modules = [sys.modules.get(base.__module__) for base in adapter.__mro__]
    return any(hasattr(module, "LITELLM_BASE_URL_OVERRIDES") for module in modules)


async def prepare(agent: Any, environment: object, stage: Stage) -> None:
    """Gets an adapter ready for its `setup`."""
    if runs_in_task(agent) and stage is Stage.INSTALLING:
        # It writes the trial's own token, MCP servers and skills, none of which may be saved.
        agent.configure = _skip
    elif runs_in_task(agent) and stage is Stage.INSTALLED:
        agent._skip_install = True
        agent.install = _skip
        # A program may print a warning before its version.
        parse = agent.parse_version
        agent.parse_version = lambda output: parse(re.sub(r"(?im)^warning\b.*\n", "", output))
    # The gateway refuses a request that offers the provider's web search.
    if getattr(getattr(agent, "capabilities", None), "native_web_tools", False):
        await agent.set_web_tools_disabled(True, environment)


async def _skip(*_args: object, **_kwargs: object) -> None:
    pass
