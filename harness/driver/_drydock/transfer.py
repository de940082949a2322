"""Files and folders, up and down. Like `docker cp`, it acts as root and keeps modes and links."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .bridge import Bridge, BridgeError, pack, unpack

PIECE_BYTES = 512 << 10

# Python spells a name's stray byte B as U+DC00 + B, and the bridge as U+10FF00 + B.
_TO_BRIDGE = {0xDC00 + byte: 0x10FF00 + byte for byte in range(0x80, 0x100)}
_FROM_BRIDGE = {theirs: ours for ours, theirs in _TO_BRIDGE.items()}


def remote_path(path: str | os.PathLike[str]) -> str:
    """`path` as the bridge spells it."""
    return os.fsdecode(path).translate(_TO_BRIDGE)


async def upload_file(bridge: Bridge, source: Path, target: str) -> None:
    """Writes the file `source` at `target`."""
    with source.open("rb") as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777
        first = pack(file.read(PIECE_BYTES))
        await _as_root(bridge, "write_file", path=target, data=first, mode=mode)
        while piece := file.read(PIECE_BYTES):
            await _as_root(bridge, "write_file", path=target, data=pack(piece), append=True)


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
        return await _as_root(bridge, "read_file", path=source, offset=offset, length=PIECE_BYTES)

    chunk = await read(0)  # Before `target` is touched, in case there is no such file.
    if mode is None:
        entry = await _as_root(bridge, "stat", path=source)
        mode = entry["mode"] if entry else 0o644
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        offset = file.write(unpack(chunk["data"]))
        while not chunk["eof"]:
            chunk = await read(offset)
            offset += file.write(unpack(chunk["data"]))
    if target.is_file():
        target.chmod(mode & 0o777 | 0o600)


async def download_dir(bridge: Bridge, source: str, target: Path) -> None:
    """Merges the environment's folder `source` into `target`, and writes nowhere else."""
    listing = await _as_root(bridge, "walk", path=source, depth=1)
    if listing["truncated"]:
        raise BridgeError(f"{source}: too many entries in one folder; download an archive of it")
    target.mkdir(parents=True, exist_ok=True)
    for entry in listing["entries"]:
        name, kind = entry["path"].translate(_FROM_BRIDGE), entry["kind"]
        if "/" in name or name in ("", ".", ".."):
            raise BridgeError(f"{source}: {name!r} is not a file name")
        path, child = f"{source}/{entry['path']}", target / name
        if child.is_symlink() or child.is_file():
            child.unlink()
        if kind == "dir":
            await download_dir(bridge, path, child)
        elif kind == "file":
            await download_file(bridge, path, child, entry["mode"])
        elif kind == "symlink":
            child.symlink_to(entry["target"].translate(_FROM_BRIDGE))


async def _as_root(bridge: Bridge, method: str, **params: object) -> Any:
    return await bridge.call(method, {**params, "user": "root"})
