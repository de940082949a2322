"""The soak's flags and its summary."""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from .engine import SoakError
from .job import Job
from .plan import Plan

_RELEASE = Path(__file__).resolve().parents[2] / "target/release/drydock"


def main() -> int:
    options = _parse()
    folder, began = Path(tempfile.mkdtemp(prefix="drydock-soak-")), time.monotonic()
    print(f"Working in {folder}; progress is in stderr.log there.", file=sys.stderr)
    random = Random(options.seed)
    plan = Plan(folder, options.trials, random)
    try:
        job = Job(options.drydock.resolve(), folder, plan, random, options.n_concurrent)
        job.run("./agent" if options.python_agent else "oracle", options.every)
    except (SoakError, OSError) as error:
        print(f"error: {error}; see {folder}", file=sys.stderr)
        return 1

    counts = {
        "trials": options.trials,
        **job.injected,
        "retries": job.log.read_text().count(": trying again after: "),
        "resumes": len(job.pids) - 1,
        "seconds": round(time.monotonic() - began),
    }
    for name, count in counts.items():
        print(f"{name:<18}{count:>6}")
    if job.problems:
        print(*job.problems, f"Failed with seed {options.seed}; see {folder}", sep="\n")
        return 1
    print("Every trial is there once, with its reward, and nothing was left behind.")
    shutil.rmtree(folder)
    return 0


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/soak",
        description="Runs a long job while breaking it, and checks that nothing was lost.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("trials", nargs="?", type=_positive, default=2000, help="how many to run")
    add("--drydock", type=Path, default=_RELEASE, metavar="PATH", help="the binary to test")
    add("--seed", type=int, default=1, help="decides the tasks and the order of faults")
    add("--every", type=_positive, default=20, metavar="N", help="mean trials between faults")
    add("-n", "--n-concurrent", type=_positive, default=4, metavar="N", help="trials at once")
    add("--python-agent", action="store_true", help="use an agent container, in place of oracle")
    options = parser.parse_args()
    if not options.drydock.is_file():
        parser.error(f"{options.drydock} is missing: cargo build --release, or pass --drydock")
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)
