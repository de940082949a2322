"""Stands in for drydock, and moves the deadline of the agent below. Its argument is the driver."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path


class Agent:
    async def run(self, instruction, environment, context):
        async def move(deadline):
            await environment.exec(f"deadline={deadline}")
            time.sleep(0.1)

        assert context.deadline == 1000 and context.is_empty()
        await move(2000)
        assert context.deadline == 2000
        await move(1500)
        readers = [asyncio.to_thread(lambda: context.deadline) for _ in range(8)]
        assert await asyncio.gather(*readers) == [1500] * 8

        before, began = int((await environment.exec("count")).stdout), time.monotonic()
        assert all(context.deadline == 1500 for _ in range(100_000))
        asked = int((await environment.exec("count")).stdout) - before
        assert asked <= 2 + (time.monotonic() - began) * 20, asked

        await move(1600)
        if (child := os.fork()) == 0:
            os._exit(context.deadline != 1500)
        assert os.waitpid(child, 0)[1] == 0

        await move("refused")
        assert context.deadline == 1500

        await move(3000)
        stuck = [asyncio.ensure_future(environment.exec("hang")) for _ in range(100)]
        await asyncio.sleep(0.1)
        assert context.deadline == 3000 and not any(call.done() for call in stuck)

        context.deadline = 7
        time.sleep(0.1)
        assert context.deadline == 7 and context.is_empty()
        return "kept"


def serve(driver):
    deadline, starts = "1000", 0
    for line in driver.stdout:
        call = json.loads(line)
        method, params = call["method"], call["params"]
        if method == "finish":
            return params["summary"]
        if method == "initialize":
            answer = {"result": HANDSHAKE}
        elif method == "start" and deadline == "refused":
            answer = {"error": {"code": 4, "message": "the agent has finished"}}
        elif method == "start":
            starts += 1
            answer = {"result": {"instruction": "", "deadline": int(deadline)}}
        elif params["command"] == "hang":
            continue
        else:
            deadline = params["command"].partition("deadline=")[2] or deadline
            answer = {"result": output(str(starts))}
        print(json.dumps({"id": call["id"], **answer}), file=driver.stdin, flush=True)


def output(text):
    return {
        "exit_code": 0,
        "stdout": {"base64": base64.b64encode(text.encode()).decode()},
        "stderr": {"base64": ""},
        "stdout_bytes": len(text),
        "stderr_bytes": 0,
        "timed_out": False,
        "truncated": False,
        "out_of_memory": False,
    }


HANDSHAKE = {
    "session_id": "s",
    "workdir": "/app",
    "user": None,
    "logs_dir": ".",
    "model": None,
    "env": {},
    "options": {},
    "mcp_servers": [],
    "skills_dir": None,
}

if __name__ == "__main__":
    command = [sys.executable, "-B", sys.argv[1], "moving_deadline:Agent"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parent, **pipes) as driver:
        print(serve(driver))
