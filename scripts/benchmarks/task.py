"""The trivial task that every row runs: make one file."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

IMAGE = "drydock-base:latest"
MEMORY_MB = 512

_FILES = {
    "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\ncpus = 1\nmemory_mb = {MEMORY_MB}\n',
    "environment/Dockerfile": f"FROM {IMAGE}\n",
    "solution/solve.sh": "#!/bin/bash\ntouch /tmp/done\n",
    "tests/test.sh": (
        "#!/bin/bash\n"
        "if [ -e /tmp/done ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"
    ),
}


def write_task(scratch: Path, probe: str | None = None, **options: object) -> Path:
    """A new task folder. Its instruction tells the probe agent what to measure first."""
    task = Path(tempfile.mkdtemp(prefix="task-", dir=scratch)) / "trivial"
    instruction = json.dumps({"probe": probe, "options": options})
    for name, text in {**_FILES, "instruction.md": instruction}.items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)
        (task / name).chmod(0o755 if name.endswith(".sh") else 0o644)
    return task
