"""The smallest useful agent: it calls no model, and solves tasks/hello-world alone.

Try it with `drydock run tasks/hello-world -a FOLDER`, where FOLDER holds this file.
"""

from typing import Any

MARKER = "Hello, world!"


class Agent:
    async def run(self, instruction: str, environment: Any, context: Any) -> str:
        """Echoes the marker in the task's container. The text it returns is the summary."""
        result = await environment.exec(f"echo '{MARKER}' | tee /app/hello.txt")
        return f"exit code {result.return_code}: {result.stdout}".strip()
