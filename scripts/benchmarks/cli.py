"""The command line of scripts/bench."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from . import cluster
from .bench import FULL, QUICK, Bench
from .harnesses import BenchError, Drydock, Harbor
from .rows import ROWS
from .table import Figure, render
from .task import write_task

ROOT = Path(__file__).resolve().parents[2]
# These take minutes at any size, so --quick runs them only if they are named.
NEVER_QUICK = ["stock-agent"]


def main() -> int:
    """Prints the chosen rows. The exit code is 1 if any of them did not do its work."""
    arguments = _parse()
    if arguments.kubernetes and cluster.AUDIT_LOG not in os.environ:
        return _in_a_cluster(arguments.drydock)
    scratch = Path(tempfile.mkdtemp(prefix="drydock-bench-"))
    try:
        program = arguments.drydock or _build()
        drydock = Drydock(program, scratch)
        tunings = (False, True) if arguments.harbor else ()
        peers = [Harbor(arguments.harbor, scratch, tuned) for tuned in tunings]
        sizes = QUICK if arguments.quick else FULL
        baseagent = str(Path(program).with_name("baseagent"))
        bench = Bench(drydock, peers, scratch, sizes, baseagent, arguments.swerex)
        succeeded = _measure(bench, arguments.rows)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        succeeded = False
    except KeyboardInterrupt:
        shutil.rmtree(scratch, ignore_errors=True)
        return 130
    if not succeeded and any(scratch.iterdir()):
        print(f"The jobs and their logs are in {scratch}", file=sys.stderr)
    else:
        shutil.rmtree(scratch, ignore_errors=True)
    return 0 if succeeded else 1


def _in_a_cluster(program: str | None) -> int:
    """Runs this command again under scripts/cluster, where nothing can be downloaded."""
    try:
        program = program or _build()
        subprocess.run([ROOT / "scripts/setup", "kubernetes"], check=True)
        with tempfile.TemporaryDirectory() as scratch:  # This makes the base image.
            Drydock(program, Path(scratch)).run(write_task(Path(scratch)), agent="oracle")
    except (BenchError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    again = [str(ROOT / "scripts/bench"), *sys.argv[1:], "--drydock", program]
    os.execv(ROOT / "scripts/cluster", ["scripts/cluster", *again])


def _measure(bench: Bench, rows: Mapping[str, Callable[[Bench], list[Figure]]]) -> bool:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, load {os.getloadavg()[0]:.1f}. Figures are medians.", flush=True)
    if bench.sizes is QUICK:
        print("--quick: the sizes are far below those in the headings.", flush=True)
    bench.warm_up()
    succeeded = True
    for name, row in rows.items():
        print(f"\n{name}: {row.__doc__}", flush=True)
        began = time.monotonic()
        try:
            print(render(row(bench)))
            print(f"  (measured in {time.monotonic() - began:.0f} s)", flush=True)
        except (BenchError, OSError, subprocess.CalledProcessError) as error:
            print(f"  FAILED: {error}", flush=True)
            succeeded = False
    return succeeded


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures drydock beside the physical floors, and checks the work.",
        epilog="rows:\n" + "\n".join(f"  {name:16}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="what to measure (default: every row)")
    add("--drydock", type=_program, metavar="PATH", help="use this and the baseagent beside it")
    add("--harbor", type=_program, metavar="PATH", help="measure Harbor too; it needs Compose v2")
    add("--swerex", type=_program, metavar="PATH", help="measure this swerex-remote's exec too")
    add("--kubernetes", action="store_true", help="exec, trials and waiting on a throwaway cluster")
    add("--quick", action="store_true", help="tiny sizes, only to see that the rows work")
    arguments = parser.parse_args()
    rows = cluster.ROWS if arguments.kubernetes else ROWS
    for name in arguments.rows:
        if name not in rows:
            parser.error(f"there is no row {name!r}; choose from {', '.join(rows)}")
    usual = [name for name in rows if not (arguments.quick and name in NEVER_QUICK)]
    arguments.rows = {name: rows[name] for name in arguments.rows or usual}
    return arguments


def _program(path: str) -> str:
    found = shutil.which(path)
    if found is None:
        raise argparse.ArgumentTypeError(f"{path} is not a program")
    return os.path.abspath(found)


def _build() -> str:
    subprocess.run([ROOT / "scripts/setup", "--build-only"], check=True)
    cargo = shutil.which("cargo") or Path.home() / ".cargo/bin/cargo"
    options = ["--release", "-p", "drydock", "-p", "baseagent", "--target-dir", "target"]
    subprocess.run([cargo, "build", *options], cwd=ROOT, check=True)
    return str(ROOT / "target/release/drydock")
