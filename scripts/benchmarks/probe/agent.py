"""The agent that measures from the inside, unchanged under drydock and Harbor.

Its instruction names a probe and its options. It writes the probe's figures, in seconds, to
`measured.json` among its logs, and solves the task only if the probe's own checks passed.
"""

from __future__ import annotations

import http.client
import json
import os
import shlex
from pathlib import Path
from time import perf_counter
from urllib.parse import urlsplit

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

Figures = dict[str, list[float]]

BARE_SPAWNS = Path(__file__).with_name("spawns.py")


class Agent(BaseAgent):
    @staticmethod
    def name() -> str:
        return "probe"

    def version(self) -> str:
        return "1"

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        order = json.loads(instruction)
        if order["probe"]:
            figures = await getattr(self, order["probe"])(environment, **order["options"])
            (self.logs_dir / "measured.json").write_text(json.dumps(figures))
        await succeed(environment, "touch /tmp/done")

    async def execs(self, environment: BaseEnvironment, rounds: int, batch: int) -> Figures:
        """Takes turns between `exec` and bare spawns in the same container, so noise hits both."""
        figures: Figures = {"exec": [], "spawn": []}
        spawns = f"python3 -c {shlex.quote(BARE_SPAWNS.read_text())} {batch}"
        for _ in range(rounds):
            for _ in range(batch):
                began = perf_counter()
                await succeed(environment, "true")
                figures["exec"].append(perf_counter() - began)
            times = await succeed(environment, spawns)
            figures["spawn"] += map(float, times.split())
        return figures

    async def printing(
        self, environment: BaseEnvironment, command: str, start: str, end: str
    ) -> Figures:
        """Times one command, whose output must have this start and this end."""
        began = perf_counter()
        output = await succeed(environment, command)
        seconds = perf_counter() - began
        assert output.startswith(start) and output.endswith(end), "head or tail is missing"
        return {"command": [seconds]}

    async def model(self, _: BaseEnvironment, calls: int, url: str | None = None) -> Figures:
        """Calls `url`, or else the gateway, over one connection: whole answers, then a stream."""
        ask = Model(url, timeout=30).ask
        figures: Figures = {"call": []}
        for _call in range(calls):
            began = perf_counter()
            answer = ask(stream=False).read()
            figures["call"].append(perf_counter() - began)
            assert b"pong" in answer, answer
        began = perf_counter()
        figures["chunk"] = [perf_counter() - began for line in ask(stream=True) if b"pong" in line]
        return figures

    async def wait(self, _: BaseEnvironment) -> Figures:
        """Makes one call to the gateway, however long that takes."""
        began = perf_counter()
        answer = Model(None, timeout=None).ask(stream=False).read()
        assert b"pong" in answer, answer
        return {"call": [perf_counter() - began]}


class Model:
    """One connection to `url`, or else to the gateway."""

    def __init__(self, url: str | None, timeout: float | None) -> None:
        base = urlsplit(url or os.environ["OPENAI_BASE_URL"])
        self._path = f"{base.path.rstrip('/')}/chat/completions"
        self._connection = http.client.HTTPConnection(base.netloc, timeout=timeout)
        key = "none" if url else os.environ["OPENAI_API_KEY"]
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def ask(self, stream: bool) -> http.client.HTTPResponse:
        messages = [{"role": "user", "content": "ping " * 200}]
        body = json.dumps({"model": "x", "messages": messages, "stream": stream}).encode()
        self._connection.request("POST", self._path, body, self._headers)
        return self._connection.getresponse()


async def succeed(environment: BaseEnvironment, command: str) -> str:
    result = await environment.exec(command)
    assert result.return_code == 0, f"{command}: {result.return_code}"
    return result.stdout or ""
