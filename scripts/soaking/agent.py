"""The soak's agent. It cannot solve a task without the model's answer, and it never retries.

drydock's Python driver runs `Agent`. Run as a program, this file speaks the bridge itself.
"""

from __future__ import annotations

import http.client
import json
import os
import sys
from typing import Any
from urllib.parse import urlsplit


class Agent:
    async def run(self, instruction: str, environment: Any, context: Any) -> None:
        await environment.exec(command_for(instruction))


def command_for(instruction: str) -> str:
    task = json.loads(instruction)
    return f"answer={ask(task['question'], task['stream'])}; {task['work']}"


def ask(question: str, stream: bool) -> str:
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    messages = [{"role": "user", "content": question}]
    body = {"model": os.environ["LLM_MODEL"], "messages": messages, "stream": stream}
    headers = {
        "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
        "Content-Type": "application/json",
    }
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("POST", f"{url.path}/chat/completions", json.dumps(body), headers)
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != 200:
        raise RuntimeError(f"HTTP {response.status}: {text}")
    if not stream:
        return str(json.loads(text)["choices"][0]["message"]["content"])
    events = [line[5:].strip() for line in text.splitlines() if line.startswith("data:")]
    if events[-1:] != ["[DONE]"]:
        raise RuntimeError(f"the stream broke off: {events[-1:]}")
    choices = [choice for event in events[:-1] for choice in json.loads(event)["choices"]]
    return "".join(choice["delta"].get("content", "") for choice in choices)


def call(method: str, **params: object) -> Any:
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), flush=True)
    return json.loads(sys.stdin.readline())["result"]


if __name__ == "__main__":
    call("initialize", protocol=1)
    call("exec", command=command_for(call("start")["instruction"]))
    call("finish")
