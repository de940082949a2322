"""The first run of an agent whose requirements are not installed yet, beside uv alone."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

from .bench import FULL, Bench
from .harnesses import PROBE, BenchError
from .table import Figure
from .task import write_task

# Where scripts/setup puts uv.
INSTALLERS = Path(__file__).resolve().parents[2] / ".tools/installers/bin"
PACKAGES = ["openai", "anthropic", "numpy"]
# Each turn has another, so that no builder has a layer to use again.
LAST_PACKAGES = ["requests==2.32.3", "requests==2.32.4", "requests==2.32.5"]


def first_run(bench: Bench) -> list[Figure]:
    """the first run of an agent with four requirements, with empty caches"""
    path = f"{os.environ['PATH']}{os.pathsep}{INSTALLERS}"
    uv = shutil.which("uv", path=path)
    if uv is None:
        raise BenchError("uv is missing; scripts/setup installs it")
    task = write_task(bench.scratch)
    times: dict[str, list[float]] = {"alone": [], "first": [], "second": [], "third": []}
    for last in LAST_PACKAGES[: bench.sizes.repeats]:
        packages = [*PACKAGES, last] if bench.sizes is FULL else [last]
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        times["alone"].append(_uv_alone(uv, packages, folder))

        agent = shutil.copytree(PROBE, folder / "agent")
        # The requirement that no system has makes this agent new to drydock.
        unique = f"pip; sys_platform == '{uuid.uuid4()}'"
        (agent / "requirements.txt").write_text("\n".join([*packages, unique]))
        with (agent / "agent.py").open("a") as code:
            code.write("\nimport requests\n")
        drydock = bench.drydock.with_variables({"PATH": path, "UV_CACHE_DIR": str(folder / "uv")})
        before = _images()
        for run in ("first", "second", "third"):
            times[run].append(drydock.run(task, agent=str(agent)).seconds)
        made = [image for image in _images() if image not in before]
        subprocess.run(["docker", "rmi", "--force", *made], capture_output=True)

    floor = Figure("uv alone", median(times["alone"]), "s", "into a folder on the host")
    return [
        floor,
        Figure("the first run", median(times["first"]), "s").against(floor),
        Figure("the second", median(times["second"]), "s", "which compiles the packages"),
        Figure("the third", median(times["third"]), "s"),
    ]


def _uv_alone(uv: str, packages: list[str], folder: Path) -> float:
    command = [uv, "pip", "install", "--quiet", "--cache-dir=cache", "--target=packages"]
    began = time.perf_counter()
    subprocess.run([*command, *packages], cwd=folder, check=True)
    return time.perf_counter() - began


def _images() -> list[str]:
    """The images with an agent's requirements."""
    command = ["docker", "images", "--quiet", "--filter=label=drydock.packages"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
