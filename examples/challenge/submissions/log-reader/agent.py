"""Knows two recipes, and picks one by the file that the instruction names."""

from pathlib import Path
from typing import Any


class Agent:
    async def run(self, instruction: str, environment: Any, context: Any) -> str:
        await environment.exec("ls -l")
        if "/app/hello.txt" in instruction:
            await environment.exec("echo 'Hello, world!' > hello.txt")
        elif "/app/summary.json" in instruction:
            await environment.upload_file(Path(__file__).with_name("summarize.py"), "/tmp/job.py")
            await environment.exec("python3 /tmp/job.py && cat summary.json")
        else:
            return "I have no recipe for this."
        return "Done."
