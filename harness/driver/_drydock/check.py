"""`drydock agent check`: loads the agent as a trial would, and writes one line with the verdict."""

from __future__ import annotations

import asyncio
import json
import os
from typing import NoReturn

from . import loader, models, process, report
from .bridge import Json


def main(import_path: str) -> NoReturn:
    _, verdict_fd = process.take_bridge_streams()
    handshake: Json = {
        "env": {name: value for name, value in os.environ.items() if _is_for_model(name)},
        "logs_dir": "/logs/agent",
        "model": f"openai/{os.environ['LLM_MODEL']}",
        "mcp_servers": [],
        "skills_dir": None,
        "options": {},
        "session_id": "check",
    }
    os.environ.update({**models.OFFLINE, **os.environ})
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(loader.construct(loader.find_class(import_path), handshake))
        verdict = report.success(None)
    except BaseException as error:
        verdict = report.failure("load_failed", error)
    os.write(verdict_fd, f"{json.dumps(verdict)}\n".encode())
    os._exit(0)


def _is_for_model(name: str) -> bool:
    return name.startswith("LLM_") or name.endswith(("_API_KEY", "_BASE_URL", "_API_BASE"))
