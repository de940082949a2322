"""Installs conda-forge's build of a Python, and makes it the image's `python3`.

Argument: the version, such as 3.12.
"""

import asyncio
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = Path("/opt/python")
# The conda project's own library for solving and installing.
INSTALLER = "py-rattler==0.30.0"


async def install(version: str, scratch: str) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir"]
    subprocess.run([*pip, "--only-binary=:all:", "--target", scratch, INSTALLER], check=True)
    sys.path.append(scratch)
    os.environ["RATTLER_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
    rattler = importlib.import_module("rattler")
    machine = rattler.VirtualPackage.detect()
    wanted = [f"python {version}.*", "pip"]
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
    await rattler.install(packages, PREFIX, cache_dir=f"{scratch}/packages", show_progress=False)


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(install(sys.argv[1], folder))
for name in ("python", "python3", "pip", "pip3"):
    Path("/usr/local/bin", name).symlink_to(PREFIX / "bin" / name)
# An agent cannot write there, so each start would otherwise compile what it imports.
subprocess.run([PREFIX / "bin/python3", "-m", "compileall", "-qq", PREFIX / "lib"], check=False)
