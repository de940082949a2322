"""Times SWE-ReX, with its server on this machine's loopback and no container in the way."""

from __future__ import annotations

import secrets
import socket
import subprocess
from pathlib import Path

from .harnesses import BenchError

_CLIENT = """
import asyncio, sys, time
from swerex.runtime.abstract import Command
from swerex.runtime.remote import RemoteRuntime

async def main(port, token, count):
    runtime = RemoteRuntime(host="http://127.0.0.1", port=int(port), auth_token=token)
    await runtime.wait_until_alive(timeout=60)
    assert (await runtime.execute(Command(command=["echo", "hi"]))).stdout.strip() == "hi"
    for _ in range(int(count)):
        began = time.perf_counter()
        result = await runtime.execute(Command(command=["bash", "-c", "true"]))
        print("took", time.perf_counter() - began)
        assert result.exit_code == 0

asyncio.run(main(*sys.argv[1:]))
"""


def exec_seconds(program: str, scratch: Path, count: int) -> list[float]:
    """`program` is `swerex-remote`. The client runs in the `python` beside it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    token, log = secrets.token_hex(), scratch / "swerex.log"
    serve = [program, "--host", "127.0.0.1", "--port", port, "--auth-token", token]
    ask = [str(Path(program).with_name("python")), "-c", _CLIENT, port, token, str(count)]
    with log.open("wb") as output, subprocess.Popen(serve, stdout=output, stderr=output) as server:
        try:
            client = subprocess.run(ask, stdout=subprocess.PIPE, stderr=output, text=True)
        finally:
            server.terminate()
    lines = client.stdout.splitlines()
    seconds = [float(line.split()[1]) for line in lines if line.startswith("took ")]
    if client.returncode != 0 or len(seconds) != count:
        raise BenchError(f"SWE-ReX ran {len(seconds)} of {count} commands; see {log}")
    return seconds
