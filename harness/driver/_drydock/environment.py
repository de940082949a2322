"""The `environment` that an agent works in."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Union

from . import transfer
from .bridge import INVALID_PARAMS, SYSTEM_ERRORS, Bridge, BridgeError, Json, decode_bytes
from .records import ExecResult, Record

AnyPath = Union[str, "os.PathLike[str]"]

# What `docker exec` returns for a command that could not be started.
CANNOT_START = 126
MAX_TIMEOUT_SEC = 1e9

_scoped_env: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("scoped_env")


class Environment:
    """The task's container, with the methods and attributes of Harbor's `BaseEnvironment`."""

    def __init__(self, bridge: Bridge, handshake: Json) -> None:
        self._bridge = bridge
        self.session_id: str = handshake["session_id"]
        self.default_user: str | int | None = handshake["user"]
        self.task_env_config = Record(workdir=handshake["workdir"], os="linux")
        self.trial_paths = Record(agent_dir=Path(handshake["logs_dir"]))

    async def exec(
        self,
        command: str,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout_sec: float | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """Runs `command` in a fresh shell. Raises `RuntimeError` if it times out."""
        params: Json = {"command": command, "merge_stderr": True, "user": self._user(user)}
        if cwd:
            params["cwd"] = transfer.remote_path(cwd)
        if variables := {**(env or {}), **_scoped_env.get({})}:
            params["env"] = {str(name): str(value) for name, value in variables.items()}
        if timeout_sec:
            params["timeout_ms"] = max(1, round(min(timeout_sec, MAX_TIMEOUT_SEC) * 1000))
        try:
            output = await self._bridge.call("exec", params)
        except BridgeError as error:
            if error.code == INVALID_PARAMS:
                raise ValueError(str(error)) from None
            if error.code not in SYSTEM_ERRORS:
                raise
            return ExecResult(stdout=f"{error}\n", stderr=None, return_code=CANNOT_START)
        if output["timed_out"]:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return ExecResult(
            stdout=decode_bytes(output["stdout"]).decode(errors="replace") or None,
            stderr=None,
            return_code=output["exit_code"],
            truncated=output["truncated"],
            out_of_memory=output["out_of_memory"],
        )

    async def upload_file(self, source_path: AnyPath, target_path: AnyPath) -> None:
        """Copies a file into the environment, as root."""
        target = transfer.remote_path(target_path)
        if target.endswith("/") or await self.is_dir(target_path, "root"):
            target = f"{target}/{transfer.remote_path(Path(source_path).name)}"
        await transfer.upload_file(self._bridge, Path(source_path), target)

    async def upload_dir(self, source_dir: AnyPath, target_dir: AnyPath) -> None:
        """Copies what a folder holds into the environment, as root."""
        await transfer.upload_dir(self._bridge, Path(source_dir), transfer.remote_path(target_dir))

    async def download_file(self, source_path: AnyPath, target_path: AnyPath) -> None:
        """Copies a file out of the environment, as root."""
        target = Path(target_path)
        if target.is_dir():
            target /= Path(source_path).name
        await transfer.download_file(self._bridge, transfer.remote_path(source_path), target)

    async def download_dir(self, source_dir: AnyPath, target_dir: AnyPath) -> None:
        """Copies what a folder holds out of the environment, as root."""
        source = transfer.remote_path(source_dir)
        await transfer.download_dir(self._bridge, source, Path(target_dir))

    async def is_file(self, path: AnyPath, user: str | int | None = None) -> bool:
        """Like `test -f`."""
        return await self._kind(path, user) == "file"

    async def is_dir(self, path: AnyPath, user: str | int | None = None) -> bool:
        """Like `test -d`."""
        return await self._kind(path, user) == "dir"

    def is_path_mounted(self, environment_path: AnyPath, host_path: AnyPath) -> bool:
        """Always false, since the agent and the task share no folder."""
        return False

    @contextmanager
    def with_default_user(self, user: str | int | None) -> Iterator[None]:
        """Changes `default_user` for a block."""
        previous, self.default_user = self.default_user, user
        try:
            yield
        finally:
            self.default_user = previous

    @contextmanager
    def scoped_exec_env(self, env: Mapping[str, str]) -> Iterator[None]:
        """Gives `env` to every command of a block, on top of the command's own variables."""
        token = _scoped_env.set({**_scoped_env.get({}), **env})
        try:
            yield
        finally:
            _scoped_env.reset(token)

    @property
    def os(self) -> str:
        """The environment's operating system."""
        return "linux"

    def _user(self, user: str | int | None) -> str | None:
        chosen = self.default_user if user is None else user
        return None if chosen in (None, "") else str(chosen)

    async def _kind(self, path: AnyPath, user: str | int | None) -> str | None:
        params = {"path": transfer.remote_path(path), "user": self._user(user)}
        try:
            entry = await self._bridge.call("stat", params) if params["path"] else None
        except BridgeError as error:
            if error.code not in SYSTEM_ERRORS:
                raise
            return None
        return str(entry["kind"]) if entry else None
