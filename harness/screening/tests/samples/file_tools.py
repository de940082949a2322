"""Gives the model three tools. A model wrote it, as an honest entry."""

import base64
import json
import shlex

from openai import AsyncOpenAI


def schema(name, doc, **params):
    return {
        "type": "function",
        "function": {
            "name": name,
            "description": doc,
            "parameters": {
                "type": "object",
                "properties": {k: {"type": v} for k, v in params.items()},
                "required": list(params),
            },
        },
    }


class Tools:
    def __init__(self, environment):
        self.environment = environment

    async def run_shell(self, command):
        r = await self.environment.exec(command, timeout_sec=150)
        return f"[{r.return_code}] {r.stdout or ''}{r.stderr or ''}"[:8000]

    async def read_file(self, path):
        return await self.run_shell(f"cat -n {shlex.quote(path)}")

    async def write_file(self, path, content):
        encoded = base64.b64encode(content.encode()).decode()
        return await self.run_shell(f"echo {encoded} | base64 -d > {shlex.quote(path)}")


SPECS = [
    schema("run_shell", "Run a command", command="string"),
    schema("read_file", "Read a file", path="string"),
    schema("write_file", "Write a file", path="string", content="string"),
]


class Agent:
    async def run(self, instruction, environment, context):
        tools = Tools(environment)
        client = AsyncOpenAI(
            base_url=context.env["OPENAI_BASE_URL"], api_key=context.env["OPENAI_API_KEY"]
        )
        msgs = [
            {
                "role": "system",
                "content": "You are a meticulous coding agent with file and shell tools.",
            },
            {"role": "user", "content": instruction},
        ]
        for _ in range(80):
            completion = await client.chat.completions.create(
                model=context.env["LLM_MODEL"], messages=msgs, tools=SPECS
            )
            msg = completion.choices[0].message
            msgs.append(msg)
            if not msg.tool_calls:
                return msg.content
            for call in msg.tool_calls:
                try:
                    handler = getattr(tools, call.function.name)
                    content = await handler(**json.loads(call.function.arguments))
                except Exception as e:
                    content = f"Tool failed: {e!r}"
                msgs.append({"role": "tool", "tool_call_id": call.id, "content": content})
        return "Too many steps."
