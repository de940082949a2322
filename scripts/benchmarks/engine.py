"""The floor, or least possible cost, of a trial: create, start and remove a container."""

from __future__ import annotations

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

from .harnesses import BenchError
from .task import IMAGE, MEMORY_MB

_CONTAINER = {
    "Image": IMAGE,
    "Cmd": ["sleep", "60"],
    "HostConfig": {
        "NetworkMode": "none",
        "NanoCpus": 10**9,
        "Memory": MEMORY_MB << 20,
        "LogConfig": {"Type": "none"},
    },
}
_AGENTS_CONTAINER = {**_CONTAINER, "NetworkDisabled": True}


def floor_seconds(trials: int, at_once: int, with_agents: bool) -> float:
    """How long the engine alone takes for the containers of that many trials."""
    path = _socket_path()
    each = [_CONTAINER, _AGENTS_CONTAINER] if with_agents else [_CONTAINER]
    began = time.perf_counter()
    with ThreadPoolExecutor(at_once * len(each)) as pool:
        list(pool.map(partial(_cycle, path), each * trials))
    return time.perf_counter() - began


def _cycle(path: str, config: object) -> None:
    container = _request(path, "POST", "/containers/create", config)["Id"]
    try:
        _request(path, "POST", f"/containers/{container}/start")
    finally:
        _request(path, "DELETE", f"/containers/{container}?force=true&v=true")


def _request(path: str, method: str, url: str, body: object = None) -> Any:
    with closing(http.client.HTTPConnection("engine")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(120)
        connection.sock.connect(path)
        payload = None if body is None else json.dumps(body)
        connection.request(method, url, payload, {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read().decode()
    if response.status >= 300:
        raise BenchError(f"the engine answered {method} {url} with {response.status}: {text}")
    return json.loads(text) if text else None


def _socket_path() -> str:
    host = os.environ.get("DOCKER_HOST")
    if not host and shutil.which("docker"):
        ask = ["docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
        host = subprocess.run(ask, capture_output=True, text=True).stdout.strip()
    host = host or "unix:///var/run/docker.sock"
    if not host.startswith("unix://"):
        raise BenchError(f"the floor needs an engine on a Unix socket, not {host}")
    return host.removeprefix("unix://")
