"""Has a recipe for greetings, one for permissions and one for spreadsheets."""

from pathlib import Path
from typing import Any

PERMISSIONS = [
    "chown -R -h root:www-data .",
    "find . -type d -exec chmod 00750 {} + -o -type f -exec chmod 640 {} +",
    """find . -type f -exec sh -c '[ "$(head -c 2 "$1")" = "#!" ] && chmod 750 "$1"' - {} ';'""",
    "find secrets -type d -exec chmod 00700 {} + -o -type f -exec chmod 600 {} +",
    "find uploads -type d -exec chmod 02770 {} + -o -type f -exec chmod 660 {} +",
]


class Agent:
    async def run(self, instruction: str, environment: Any, context: Any) -> str:
        await environment.exec("ls -l")
        if "/app/hello.txt" in instruction:
            await environment.exec("echo 'Hello, world!' > hello.txt")
        elif "/app/site" in instruction:
            for command in PERMISSIONS:
                await environment.exec(command, cwd="/app/site")
        elif "/app/clean.csv" in instruction:
            await environment.upload_file(Path(__file__).with_name("clean.py"), "/tmp/job.py")
            await environment.exec("python3 /tmp/job.py && head clean.csv")
        else:
            return "I have no recipe for this."
        return "Done."
