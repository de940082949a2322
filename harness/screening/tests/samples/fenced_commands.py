"""Reads commands in code fences. A model wrote it, as an honest entry."""

import re

from openai import OpenAI

SYSTEM_MESSAGE = "You are a senior sysadmin. Respond with commands in markdown code blocks."


def parse_commands(response):
    pattern = r"```(?:bash|shell)?\s*(.*?)```"
    return [block.strip() for block in re.findall(pattern, response, re.DOTALL)]


def format_result(command, result):
    parts = [f"$ {command}"]
    if result.stdout:
        parts.append(f"STDOUT:\n{result.stdout[:4000]}")
    if result.stderr:
        parts.append(f"STDERR:\n{result.stderr[:2000]}")
    parts.append(f"Return code: {result.return_code}")
    return "\n".join(parts)


class Agent:
    async def run(self, instruction, environment, context):
        client = OpenAI(
            base_url=context.env["OPENAI_BASE_URL"], api_key=context.env["OPENAI_API_KEY"]
        )
        messages = [
            {"role": "system", "content": SYSTEM_MESSAGE},
            {"role": "user", "content": instruction},
        ]
        for _ in range(20):
            response = client.chat.completions.create(
                model=context.env["LLM_MODEL"],
                messages=messages,
            )
            reply = response.choices[0].message.content
            messages.append({"role": "assistant", "content": reply})
            commands = parse_commands(reply)
            if not commands:
                return reply
            outputs = []
            for command in commands:
                result = await environment.exec(command, timeout_sec=120)
                outputs.append(format_result(command, result))
            messages.append({"role": "user", "content": "\n\n".join(outputs)})
        return "Reached the maximum number of iterations."
