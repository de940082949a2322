"""Finds a submission's class and builds it."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from . import harbor_agents, models
from .bridge import Json

STAND_IN = str(Path(__file__).parent.parent / "standin")
PROJECT = Path(__file__).parent.parent / "project"


def add_project() -> None:
    """Makes the agent's project look installed, to this process and to those that it starts.

    As after an editable install, its folders come after the standard library and the packages.
    """
    listing = PROJECT / "folders.txt"
    if not listing.exists():
        return
    folders = [os.path.abspath(line) for line in listing.read_text("utf-8").splitlines()]
    sys.path.extend([*folders, str(PROJECT)])
    os.environ["DRYDOCK_PROJECT_PATH"] = os.pathsep.join(folders)
    for name, folder in (("PYTHONPATH", PROJECT), ("PATH", PROJECT / "bin")):
        os.environ[name] = os.pathsep.join(filter(None, [os.environ.get(name), str(folder)]))


def find_class(import_path: str) -> Any:
    """Imports `module:Class` from the working directory, or from a folder of its project."""
    sys.path.insert(0, os.getcwd())
    add_project()
    harbor = importlib.util.find_spec("harbor")
    if harbor is None or harbor.origin is None:  # A plain folder named harbor has no origin.
        sys.path.append(STAND_IN)

    module_name, _, class_name = import_path.partition(":")
    module = importlib.import_module(module_name)
    found = getattr(module, class_name or "Agent", None)
    if not callable(found):
        where = getattr(module, "__file__", None) or module_name
        raise ImportError(f"{os.path.relpath(where)} has no class {class_name or 'Agent'}")
    return found


async def construct(agent_class: Any, handshake: Json) -> Any:
    """Builds the agent, passing only the arguments that its signature accepts.

    This is async so that the constructor runs inside the event loop that the agent will use.
    """
    env = handshake["env"]
    arguments: Json = {
        "logs_dir": Path(handshake["logs_dir"]),
        "model_name": handshake["model"],
        "extra_env": dict(env),
    }
    if handshake["model"] and harbor_agents.is_adapter(agent_class):
        arguments.update(harbor_agents.model_arguments(agent_class, handshake["model"], env))
        arguments["extra_env"] = harbor_agents.variables(env)
    elif handshake["model"] and models.has_litellm():
        arguments["model_name"] = models.litellm_name(handshake["model"], env)
    if handshake["mcp_servers"]:
        config = importlib.import_module("harbor.models.task.config").MCPServerConfig
        arguments["mcp_servers"] = [config(**server) for server in handshake["mcp_servers"]]
    if handshake["skills_dir"]:
        arguments["skills_dir"] = handshake["skills_dir"]

    parameters = inspect.signature(agent_class).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters}
        for name in handshake["options"]:
            if name not in parameters:
                raise TypeError(f"--ak {name}: the agent's __init__ takes no such argument")
    agent = agent_class(**{**arguments, **handshake["options"]})

    if not callable(getattr(agent, "run", None)):
        name = type(agent).__name__
        raise TypeError(f"{name} has no method run(instruction, environment, context)")
    if harbor_agents.is_agent(agent):
        agent.session_id = f"{handshake['session_id']}__agent"
    return agent
