"""What the stand-in offers. The programs are their makers' own, from PyPI. The scripts that put
them in place are ours, and do only that."""

from __future__ import annotations

import io
import json
import tarfile
from functools import cache
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools/installers"
CLAUDE = "https://downloads.claude.ai/claude-code-releases"
NPM = "https://registry.npmjs.org"
HOSTS = ("downloads.claude.ai", "raw.githubusercontent.com", "registry.npmjs.org", "astral.sh")

_INSTALL_PROGRAM = """set -e
mkdir -p "$HOME/.local/bin"
curl -fsSL -o "$HOME/.local/bin/{name}" {url}
chmod +x "$HOME/.local/bin/{name}"
"""
# The adapter has installed Debian's Node by then, so this nvm need not get one.
_INSTALL_NVM = """mkdir -p "$HOME/.nvm"
echo 'nvm() { :; }' >"$HOME/.nvm/nvm.sh"
"""
# `uv python install` downloads from GitHub's releases. Here, that Python is conda-forge's.
_WRAP_UV = """cd "$HOME/.local/bin"
cat >uv <<'END'
#!/bin/sh
[ "$1 $2" = "python install" ] || exec real-uv "$@"
real-uv run --no-project --with py-rattler python -c '
import asyncio, rattler, sys
async def main():
    machine = rattler.VirtualPackage.detect()
    found = await rattler.solve(["conda-forge"], [sys.argv[1]], virtual_packages=machine)
    await rattler.install(found, sys.argv[2], show_progress=False)
asyncio.run(main())' "python $3.*" "$HOME/.local/python" &&
  ln -s "../python/bin/python$3" "$HOME/.local/bin/"
END
chmod +x uv
"""


def find(url: str) -> bytes | Path | None:
    """The content of `url`, or the file that has it."""
    if url == f"{CLAUDE}/bootstrap.sh":
        return _INSTALL_PROGRAM.format(name="claude", url=f"{CLAUDE}/claude").encode()
    if url == f"{CLAUDE}/claude":
        return _installed("claude_agent_sdk/_bundled/claude")
    if url.startswith("https://raw.githubusercontent.com/nvm-sh/nvm/"):
        return _INSTALL_NVM.encode()
    if url == f"{NPM}/@openai/codex":
        release = {**_codex_manifest(), "dist": {"tarball": f"{NPM}/@openai/codex/-/codex.tgz"}}
        tags, versions = {"latest": release["version"]}, {release["version"]: release}
        return json.dumps(
            {"name": release["name"], "dist-tags": tags, "versions": versions}
        ).encode()
    if url == f"{NPM}/@openai/codex/-/codex.tgz":
        return _codex_package()
    if url == "https://astral.sh/uv/install.sh":
        install = _INSTALL_PROGRAM.format(name="real-uv", url="https://astral.sh/uv/uv")
        return (install + _WRAP_UV).encode()
    if url == "https://astral.sh/uv/uv":
        return TOOLS / "bin/uv"
    return None


def _installed(pattern: str) -> Path:
    for path in TOOLS.glob(f"lib/*/site-packages/{pattern}"):
        return path
    raise FileNotFoundError(f"{TOOLS} has no {pattern}; run scripts/setup")


def _codex_manifest() -> dict[str, object]:
    version = _installed("openai_codex_cli_bin-*.dist-info").stem.rpartition("-")[2]
    return {"name": "@openai/codex", "version": version, "bin": {"codex": "bin/codex"}}


@cache
def _codex_package() -> bytes:
    """An npm package of Codex. npm takes an archive that is not compressed."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as package:
        manifest = json.dumps(_codex_manifest()).encode()
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(manifest)
        package.addfile(entry, io.BytesIO(manifest))
        package.add(_installed("codex_cli_bin/bin"), "package/bin")
    return archive.getvalue()
