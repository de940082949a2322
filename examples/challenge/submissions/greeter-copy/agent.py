"""Can do one thing: write the line that an instruction quotes to the file that it names."""

import re
import shlex
from typing import Any


class Agent:
    async def run(self, instruction: str, environment: Any, context: Any) -> str:
        asked = re.search(r"file `(.+?)` containing exactly one line: `(.+?)`", instruction)
        if not asked:
            await environment.exec("ls -l")
            return "I do not know how to do this."
        path, line = map(shlex.quote, asked.groups())
        await environment.exec(f"echo {line} > {path}")
        return f"Wrote {path}."
