"""One trial from the agent's side: shake hands, load, set up, run, finish."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from . import loader, process, report
from .bridge import Bridge, Json
from .environment import Environment
from .records import AgentContext

PROTOCOL = 1
# Where an agent that runs inside the task's container keeps its logs.
TASK_LOGS = "/logs/agent"


def main(import_path: str) -> NoReturn:
    """Runs the agent at `import_path`, then exits whatever threads and tasks it has left."""
    bridge = Bridge(*process.take_bridge_streams())
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = process.debug_on_terminal
    exit_code = 1
    try:
        trial = Trial(bridge)
        finish = {**trial.play(import_path), **report.usage(trial.context)}
        process.flush_files()
        # On a new loop, so that the agent's leftover tasks cannot block or break the last call.
        asyncio.new_event_loop().run_until_complete(bridge.call("finish", finish))
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


class Trial:
    """Takes an agent through its phases, all on one event loop."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._loop = asyncio.new_event_loop()
        hello = {"protocol": PROTOCOL, "base64": True}
        self._handshake: Json = self._wait(bridge.call("initialize", hello))
        self._environment = Environment(bridge, self._handshake)
        self.context = AgentContext(env=dict(self._handshake["env"]))

    def play(self, import_path: str) -> Json:
        """How the agent ended."""
        try:
            agent = self._wait(loader.construct(loader.find_class(import_path), self._handshake))
        except BaseException as error:
            return report.failure("load_failed", error)
        try:
            ending = report.success(self._work(agent))
        except SystemExit as error:
            ending = report.failure("crashed", error) if error.code else report.success(None)
        except BaseException as error:
            ending = report.failure("crashed", error)
        self._read_usage_from_logs(agent)
        return ending

    def _work(self, agent: Any) -> object:
        environment = self._environment
        with environment.scoped_exec_env(agent.extra_env if loader.is_harbor_agent(agent) else {}):
            if callable(getattr(agent, "setup", None)):
                self._wait(_call(agent.setup, environment=environment))
            assignment = self._wait(self._bridge.call("start", {}))
            self.context.deadline = assignment["deadline"]
            text = assignment["instruction"]
            return self._wait(
                _call(agent.run, instruction=text, environment=environment, context=self.context)
            )

    def _read_usage_from_logs(self, agent: Any) -> None:
        """Harbor's last step: an agent that reported nothing may parse the logs that it left."""
        if not loader.parses_its_logs(agent) or not self.context.is_empty():
            return
        try:
            if self._wait(self._environment.is_dir(TASK_LOGS, "root")):
                self._wait(self._environment.download_dir(TASK_LOGS, self._handshake["logs_dir"]))
            agent.populate_context_post_run(self.context)
        except BaseException:
            traceback.print_exc()

    def _wait(self, value: Any) -> Any:
        asyncio.set_event_loop(self._loop)  # An `asyncio.run` in the agent's code unsets it.
        return self._loop.run_until_complete(value) if inspect.isawaitable(value) else value


def _call(method: Callable[..., object], **arguments: object) -> object:
    """Passes `arguments` by name, as Harbor does, or in order if `method` names them otherwise."""
    try:
        inspect.signature(method).bind(**arguments)
    except TypeError:
        by_name = False
    else:
        by_name = True
    return method(**arguments) if by_name else method(*arguments.values())
