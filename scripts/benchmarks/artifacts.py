"""Saving a task's artifacts, beside `docker cp` of the same files."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from .bench import FULL, Bench
from .harnesses import BenchError
from .table import Figure
from .task import IMAGE, MEMORY_MB, write_task

FOLDER = "/app/out"
FILE_BYTES = 2000


def saving(bench: Bench) -> list[Figure]:
    """saving 5,000 files of artifacts, and 45,000, which is near the limit"""
    few = 5000 if bench.sizes is FULL else 20
    figures = []
    for files, repeats in ((few, bench.sizes.repeats), (few * 9, 1)):
        copied, saved = [], []
        for _ in range(repeats):
            copied.append(_docker_cp(bench, files))
            saved.append(_grading(bench, files, is_saved=True) - _grading(bench, files, False))
        floor = Figure(f"docker cp, {files:,} files", median(copied), "s")
        figures += [floor, Figure("drydock", median(saved), "s").against(floor)]
    return figures


def _make(files: int) -> str:
    """A command that writes that many files, in folders of 100."""
    return f"""python3 -c '
import os
for number in range({files}):
    os.makedirs(f"{FOLDER}/{{number // 100}}", exist_ok=True)
    with open(f"{FOLDER}/{{number // 100}}/{{number}}.txt", "w") as file:
        file.write(os.urandom({FILE_BYTES // 2}).hex())
'
"""


def _grading(bench: Bench, files: int, is_saved: bool) -> float:
    """The seconds from the agent's stop to its reward."""
    task = write_task(bench.scratch)
    solution, config = task / "solution/solve.sh", task / "task.toml"
    solution.write_text(solution.read_text() + _make(files))
    if is_saved:
        config.write_text(f'artifacts = ["{FOLDER}"]\n{config.read_text()}')
    result = next(bench.drydock.run(task, agent="oracle").folder.glob("*/result.json"))
    _check(result.parent / "artifacts", files if is_saved else 0)
    phases = json.loads(result.read_text())["drydock"]["phases"]
    began, ended = (
        datetime.fromisoformat(phases[name]["finished_at"])
        for name in ("agent_execution", "verifier")
    )
    return (ended - began).total_seconds()


def _docker_cp(bench: Bench, files: int) -> float:
    start = ["run", "--detach", "--network=none", "--cpus=1", f"--memory={MEMORY_MB}m"]
    container = _docker(*start, IMAGE, "sleep", "600")
    try:
        _docker("exec", container, "bash", "-c", _make(files))
        copy = tempfile.mkdtemp(dir=bench.scratch)
        began = time.perf_counter()
        _docker("cp", f"{container}:{FOLDER}", copy)
        seconds = time.perf_counter() - began
    finally:
        _docker("rm", "--force", container)
    _check(Path(copy), files)
    return seconds


def _check(folder: Path, files: int) -> None:
    sizes = [file.stat().st_size for file in folder.rglob("*.txt")]
    if sizes != [FILE_BYTES] * files:
        raise BenchError(f"{folder} does not have {files} whole files")


def _docker(*arguments: str) -> str:
    command = ["docker", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
