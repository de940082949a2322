"""Has a recipe for greetings, one for permissions and one for spreadsheets."""

from pathlib import Path
from typing import Any

PERMISSIONS = [
    "chown -hR root:www-data .",
    "chmod -R a-st,a=,u+rw,g+r . && find . -type d -execdir chmod ug+x {} +",
    "grep -rlPz '\\A#!' . | xargs -rd '\\n' chmod ug+x",
    "chmod -R a-x,u+X,g= secrets",
    "chmod -R a-x,ug+wX uploads && find uploads -type d -execdir chmod g+s {} +",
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
