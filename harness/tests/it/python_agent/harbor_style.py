"""An agent written for Harbor, where Harbor is not installed."""

import os
import time
from pathlib import Path

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.trial.paths import EnvironmentPaths


class Agent(BaseAgent):
    def __init__(self, *args, turns, **kwargs):
        super().__init__(*args, **kwargs)
        assert int(turns) == 3 and isinstance(self.logs_dir, Path)

    @staticmethod
    def name():
        return "harbor-style"

    def version(self):
        return None

    async def setup(self, environment: BaseEnvironment):
        logs = EnvironmentPaths.agent_dir
        await environment.exec(f"mkdir -p {logs} && echo 41 >{logs}/tokens")

    async def run(self, *, context: AgentContext, environment: BaseEnvironment, instruction):
        assert self.to_agent_info().version == "unknown"
        assert context.env["COLOUR"] == self.extra_env["COLOUR"] == os.environ["COLOUR"] == "teal"
        assert context.deadline > time.time() and context.is_empty()
        result = await environment.exec(command="echo $COLOUR")
        assert isinstance(result, ExecResult) and result.stdout == "teal\n"
        return "kept"

    def populate_context_post_run(self, context):
        context.n_input_tokens = int((self.logs_dir / "tokens").read_text())
