"""A small agent to build on: a model, one shell tool, and a loop between them."""

from __future__ import annotations

import asyncio
import http.client
import json
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

MAX_STEPS = 50
MAX_RETRIES = 4
COMMAND_SECONDS = 120
MAX_OUTPUT_CHARACTERS = 8000

SYSTEM_PROMPT = """\
You work in a Linux container that may have no network. Do the task with the shell tool, check \
your work, and then answer with a short summary."""

SHELL_TOOL = {
    "name": "shell",
    "description": "Runs a command in a fresh shell, and returns its exit code and output.",
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


class BudgetSpent(Exception):
    """The trial has reached its limit on cost or calls."""


class Agent:
    def __init__(self, logs_dir: Path) -> None:
        # What is written here ends up in the trial's agent/ folder.
        self.transcript = logs_dir / "messages.json"

    async def run(self, instruction: str, environment: Any, context: Any) -> str:
        """Works on one task. The text it returns is the trial's summary."""
        if not context.env.get("LLM_MODEL"):
            listing = await shell(environment, "ls -A")
            return f"No model is set (pass -m), so the agent only ran ls: {listing}"

        messages: list[dict[str, Any]] = [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": instruction},
        ]
        for _ in range(MAX_STEPS):
            try:
                reply = await asyncio.to_thread(ask_model, context, messages)
            except BudgetSpent:
                return "Stopped: the budget is spent."
            messages.append(reply)
            calls = reply.get("tool_calls") or []
            for call in calls:
                result = await use_tool(environment, call["function"])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            self.transcript.write_text(json.dumps(messages, indent=2))
            if not calls:
                return str(reply.get("content") or "")
        return f"Stopped after {MAX_STEPS} steps."


def ask_model(context: Any, messages: list[dict[str, Any]]) -> dict[str, Any]:
    """Gets the model's next message. Retries an error that may pass, and raises if it does not."""
    # OpenAI's current models take tools only in its Responses API.
    prefers_responses = context.env.get("LLM_API_FORMATS", "").startswith("openai_responses")
    call = call_responses if prefers_responses else call_chat_completions
    for retry in range(MAX_RETRIES + 1):
        if retry:
            time.sleep(2 ** (retry - 1))
        try:
            return call(context, messages)
        except urllib.error.HTTPError as error:
            cause = f"HTTP {error.code}: {error.read().decode(errors='replace')}"
            if error.code == 402 and "budget_exceeded" in cause:
                raise BudgetSpent from error
            may_pass = error.code in (408, 429) or error.code >= 500
            # The gateway sends this header when its own retries have failed.
            if not may_pass or error.headers["x-should-retry"] == "false":
                break
        except (OSError, http.client.HTTPException) as error:
            cause = str(error)
    raise RuntimeError(f"The model call failed: {cause}")


def call_chat_completions(context: Any, messages: list[dict[str, Any]]) -> dict[str, Any]:
    body = {"messages": messages, "tools": [{"type": "function", "function": SHELL_TOOL}]}
    reply: dict[str, Any] = post(context, "chat/completions", body)["choices"][0]["message"]
    return reply


def call_responses(context: Any, messages: list[dict[str, Any]]) -> dict[str, Any]:
    """Like `call_chat_completions`. The model's reasoning is not kept from one call to the next."""
    items: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output", **result})
        elif message["content"]:
            items.append({"role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", []):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    body = {"input": items, "tools": [{"type": "function", **SHELL_TOOL}], "store": False}

    reply: dict[str, Any] = {"role": "assistant", "content": "", "tool_calls": []}
    for item in post(context, "responses", body)["output"]:
        if item["type"] == "message":
            reply["content"] += "".join(part.get("text", "") for part in item["content"])
        elif item["type"] == "function_call":
            function = {"name": item["name"], "arguments": item["arguments"]}
            reply["tool_calls"].append({"id": item["call_id"], "function": function})
    return reply


def post(context: Any, path: str, body: dict[str, Any]) -> Any:
    """Makes one call through drydock's gateway, which holds the real key."""
    request = urllib.request.Request(
        f"{context.env['OPENAI_BASE_URL']}/{path}",
        data=json.dumps({"model": context.env["LLM_MODEL"], **body}).encode(),
        headers={
            "Authorization": f"Bearer {context.env['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    # The gateway is on this machine, so no proxy applies.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    # No timeout: the gateway may wait out a rate limit for minutes, which costs the agent no time.
    with opener.open(request) as response:
        return json.load(response)


async def use_tool(environment: Any, function: dict[str, str]) -> str:
    """Runs one tool call. A mistake goes back to the model as text, for it to mend."""
    if function["name"] != "shell":
        return f"There is no tool named {function['name']}."
    try:
        command = json.loads(function["arguments"])["command"]
    except (ValueError, KeyError, TypeError):
        return 'The arguments must be JSON, like {"command": "ls"}.'
    return await shell(environment, str(command))


async def shell(environment: Any, command: str) -> str:
    """Runs a command in the task's container, and keeps both ends of a long output."""
    print(f"$ {command}")
    try:
        result = await environment.exec(command, timeout_sec=COMMAND_SECONDS)
    except (RuntimeError, ValueError) as error:
        return str(error)
    output = result.stdout or ""
    if len(output) > MAX_OUTPUT_CHARACTERS:
        half = MAX_OUTPUT_CHARACTERS // 2
        output = f"{output[:half]}\n[...]\n{output[-half:]}"
    return f"exit code {result.return_code}\n{output}"
