"""One trial from the agent's side: connect, load the agent, set it up, run it, finish."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from . import harbor_agents, loader, models, process, report
from .bridge import Bridge, Json
from .deadline import Deadline
from .environment import Environment
from .harbor_agents import Stage
from .records import AgentContext

PROTOCOL = 1
# Where an agent that runs inside the task's container keeps its logs.
TASK_LOGS = "/logs/agent"
# drydock looks for this summary after an installation.
NOTHING_TO_INSTALL = "nothing to install"


def main(import_path: str, stage: str) -> NoReturn:
    """Runs the agent at `import_path`, then exits without waiting for its threads and tasks."""
    bridge = Bridge(*process.take_bridge_streams())
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = process.debug_on_terminal
    exit_code = 1
    try:
        runner = AgentRunner(bridge, Stage(stage))
        finish = {**runner.run(import_path), **report.usage(runner.context)}
        process.flush_files()
        # On a new loop, so that the agent's leftover tasks cannot block or break the last call.
        asyncio.new_event_loop().run_until_complete(bridge.call("finish", finish))
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


class AgentRunner:
    """Takes an agent through its phases, all on one event loop."""

    def __init__(self, bridge: Bridge, stage: Stage) -> None:
        self._bridge = bridge
        self._stage = stage
        self._loop = asyncio.new_event_loop()
        params = {"protocol": PROTOCOL, "base64": True}
        self._handshake: Json = self._wait(bridge.call("initialize", params))
        self._environment = Environment(bridge, self._handshake)
        stand_ins = harbor_agents.variables_without_gateway() if stage is Stage.INSTALLING else {}
        for name, value in {**models.OFFLINE, **stand_ins}.items():
            os.environ.setdefault(name, value)
        self.context = AgentContext(env=dict(self._handshake["env"]))

    def run(self, import_path: str) -> Json:
        """Loads and runs the agent, and returns the `ending` and `summary` for `finish`."""
        try:
            agent_class = loader.find_class(import_path)
            if self._stage is Stage.INSTALLING and not harbor_agents.is_adapter(agent_class):
                return report.success(NOTHING_TO_INSTALL)
            agent = self._wait(loader.construct(agent_class, self._handshake))
        except BaseException as error:
            return report.failure("load_failed", error)
        try:
            ending = report.success(self._set_up_and_run(agent))
        except SystemExit as error:
            ending = report.failure("crashed", error) if error.code else report.success(None)
        except BaseException as error:
            ending = report.failure("crashed", error)
        if self._stage is not Stage.INSTALLING:
            self._read_usage_from_logs(agent)
        if harbor_agents.is_adapter(type(agent)):
            self._report_version(agent)
        return ending

    def _set_up_and_run(self, agent: Any) -> object:
        environment = self._environment
        with environment.scoped_exec_env(agent.extra_env if harbor_agents.is_agent(agent) else {}):
            if harbor_agents.is_adapter(type(agent)):
                self._wait(harbor_agents.prepare(agent, environment, self._stage))
            if callable(getattr(agent, "setup", None)):
                self._wait(_call(agent.setup, environment=environment))
            if self._stage is Stage.INSTALLING:
                return None
            assignment = self._wait(self._bridge.call("start", {}))
            self.context._read_deadline = Deadline(self._bridge, assignment["deadline"]).current
            text = assignment["instruction"]
            run = _call(agent.run, instruction=text, environment=environment, context=self.context)
            return self._wait(run)

    def _read_usage_from_logs(self, agent: Any) -> None:
        """As in Harbor, lets an agent that reported no usage read it from the logs that it left."""
        if not harbor_agents.has_log_parser(agent) or not self.context.is_empty():
            return
        try:
            if self._wait(self._environment.is_dir(TASK_LOGS, "root")):
                self._wait(self._environment.download_dir(TASK_LOGS, self._handshake["logs_dir"]))
            agent.populate_context_post_run(self.context)
        except BaseException:
            traceback.print_exc()

    def _report_version(self, agent: Any) -> None:
        """Adds the version of the program that an adapter has run to the trial's metadata."""
        with suppress(Exception):
            self.context.metadata = {"version": agent.version(), **(self.context.metadata or {})}

    def _wait(self, value: Any) -> Any:
        """Awaits `value` if it is awaitable, since an agent's methods may be async or plain."""
        asyncio.set_event_loop(self._loop)  # An `asyncio.run` in the agent's code unsets it.
        return self._loop.run_until_complete(value) if inspect.isawaitable(value) else value


def _call(method: Callable[..., object], **arguments: object) -> object:
    """Passes `arguments` by name, as Harbor does, or in order if `method` names them otherwise."""
    by_name = False
    with suppress(TypeError):
        inspect.signature(method).bind(**arguments)
        by_name = True
    return method(**arguments) if by_name else method(*arguments.values())
