"""Uploads and downloads. Like `docker cp`, they act as root and keep modes and links."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .bridge import Bridge, BridgeError, decode_bytes, encode_bytes

CHUNK_BYTES = 512 << 10

# In a file name, Python writes a byte B that is not valid UTF-8 as U+DC00 + B. The bridge writes it
# as U+10FF00 + B.
_TO_BRIDGE = {0xDC00 + byte: 0x10FF00 + byte for byte in range(0x80, 0x100)}
_FROM_BRIDGE = {bridge: python for python, bridge in _TO_BRIDGE.items()}


def remote_path(path: str | os.PathLike[str]) -> str:
    """Converts `path` to the bridge's encoding of file names."""
    return os.fsdecode(path).translate(_TO_BRIDGE)


async def upload_file(bridge: Bridge, source: Path, target: str) -> None:
    """Writes the file `source` at `target`."""
    with source.open("rb") as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777
        first = encode_bytes(file.read(CHUNK_BYTES))
        await _as_root(bridge, "write_file", path=target, data=first, mode=mode)
        while chunk := file.read(CHUNK_BYTES):
            await _as_root(bridge, "write_file", path=target, data=encode_bytes(chunk), append=True)


async def upload_dir(bridge: Bridge, source: Path, target: str, mode: int | None = None) -> None:
    """Merges the folder `source` into `target`."""
    children = sorted(source.iterdir())
    await _as_root(bridge, "make_dir", path=target, mode=mode)
    for child in children:
        path = f"{target}/{remote_path(child.name)}"
        if child.is_symlink():
            await _as_root(bridge, "symlink", path=path, target=remote_path(os.readlink(child)))
        elif child.is_dir():
            await upload_dir(bridge, child, path, child.stat().st_mode & 0o777)
        elif child.is_file():
            await upload_file(bridge, child, path)


async def download_file(bridge: Bridge, source: str, target: Path, mode: int | None = None) -> None:
    """Writes the environment's file `source` at `target`."""

    async def read(offset: int) -> Any:
        return await _as_root(bridge, "read_file", path=source, offset=offset, length=CHUNK_BYTES)

    chunk = await read(0)  # Before `target` is touched, in case there is no such file.
    if mode is None:
        entry = await _as_root(bridge, "stat", path=source)
        mode = entry["mode"] if entry else 0o644
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        offset = file.write(decode_bytes(chunk["data"]))
        while not chunk["eof"]:
            chunk = await read(offset)
            offset += file.write(decode_bytes(chunk["data"]))
    if target.is_file():
        target.chmod(mode & 0o777 | 0o600)


async def download_dir(bridge: Bridge, source: str, target: Path) -> None:
    """Merges the environment's folder `source` into `target`, and writes nowhere else."""
    listing = await _as_root(bridge, "walk", path=source, depth=1)
    if listing["truncated"]:
        raise BridgeError(f"{source}: too many entries in one folder; download an archive of it")
    target.mkdir(parents=True, exist_ok=True)
    for entry in listing["entries"]:
        name = entry["path"].translate(_FROM_BRIDGE)
        if "/" in name or name in ("", ".", ".."):
            raise BridgeError(f"{source}: {name!r} is not a file name")
        path = f"{source}/{entry['path']}"
        child = target / name
        if child.is_symlink() or child.is_file():
            child.unlink()
        if entry["kind"] == "dir":
            await download_dir(bridge, path, child)
        elif entry["kind"] == "file":
            await download_file(bridge, path, child, entry["mode"])
        elif entry["kind"] == "symlink":
            child.symlink_to(entry["target"].translate(_FROM_BRIDGE))


async def _as_root(bridge: Bridge, method: str, **params: object) -> Any:
    return await bridge.call(method, {**params, "user": "root"})
