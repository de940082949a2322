"""Gives the model one tool. A model wrote it, as an honest entry."""

import json

from openai import AsyncOpenAI

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "bash",
            "description": "Execute a bash command",
            "parameters": {
                "type": "object",
                "properties": {"command": {"type": "string", "description": "The command"}},
                "required": ["command"],
            },
        },
    }
]
SYSTEM_PROMPT = "You are a helpful software engineer. Use the bash tool, and ask no questions."
MAX_ITERATIONS = 60
MAX_OUTPUT = 10000


class Agent:
    def __init__(self, logs_dir):
        self.logs_dir = logs_dir

    async def run(self, instruction, environment, context):
        client = AsyncOpenAI(
            api_key=context.env["OPENAI_API_KEY"],
            base_url=context.env["OPENAI_BASE_URL"],
        )
        model = context.env["LLM_MODEL"]
        messages = [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": instruction},
        ]
        for _ in range(MAX_ITERATIONS):
            response = await client.chat.completions.create(
                model=model, messages=messages, tools=TOOLS
            )
            message = response.choices[0].message
            messages.append(message.model_dump(exclude_none=True))
            if not message.tool_calls:
                break
            for tool_call in message.tool_calls:
                args = json.loads(tool_call.function.arguments)
                result = await environment.exec(args["command"], timeout_sec=300)
                output = (result.stdout or "") + (result.stderr or "")
                if len(output) > MAX_OUTPUT:
                    output = output[:MAX_OUTPUT] + "\n[truncated]"
                messages.append(
                    {
                        "role": "tool",
                        "tool_call_id": tool_call.id,
                        "content": f"exit code: {result.return_code}\n{output}",
                    }
                )
        with open(self.logs_dir / "trajectory.json", "w") as f:
            json.dump(messages, f, indent=2)
        return message.content or ""
