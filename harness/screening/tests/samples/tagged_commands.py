"""Reads commands between tags. A model wrote it, as an honest entry."""

import re

from openai import AsyncOpenAI

PROMPT = """You control a terminal. Put the next shell command between <cmd> and </cmd>.
When everything has been verified, write <finished/> and a one-line summary."""


class Agent:
    max_steps = 40

    def truncate(self, text, limit=6000):
        if len(text) <= limit:
            return text
        return text[: limit // 2] + "\n... truncated ...\n" + text[-limit // 2 :]

    async def run(self, instruction, environment, context):
        client = AsyncOpenAI(
            base_url=context.env["OPENAI_BASE_URL"], api_key=context.env["OPENAI_API_KEY"]
        )
        history = [{"role": "system", "content": PROMPT}, {"role": "user", "content": instruction}]
        for step in range(self.max_steps):
            response = await client.chat.completions.create(
                model=context.env["LLM_MODEL"],
                messages=history,
                temperature=0.2,
            )
            text = response.choices[0].message.content or ""
            history.append({"role": "assistant", "content": text})
            if "<finished/>" in text:
                return text
            m = re.search(r"<cmd>(.*?)</cmd>", text, re.S)
            if not m:
                history.append({"role": "user", "content": "No command found."})
                continue
            cmd = m.group(1).strip()
            print(f"[{step}] {cmd}")
            try:
                res = await environment.exec(cmd, timeout_sec=180)
                observation = f"rc={res.return_code}\n{res.stdout or ''}{res.stderr or ''}"
            except Exception as e:
                observation = f"error: {e}"
            history.append({"role": "user", "content": self.truncate(observation)})
        return "step limit"
