"""The soak's flags and its summary."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from random import Random

from . import faults, provider
from .builder import Builder
from .engine import Proxy, SoakError
from .job import Job
from .money import PRICE, Account
from .plan import Plan
from .process import Drydock
from .schedule import Schedule

_RELEASE = Path(__file__).resolve().parents[2] / "target/release/drydock"
_FAULTS = [*faults.FAULTS, *provider.FAULTS]
# A run with fewer trials than this may end before every kind of fault has hit.
_TRIALS_FOR_ALL_FAULTS = 60


def main() -> int:
    options = _parse()
    folder, began = Path(tempfile.mkdtemp(prefix="drydock-soak-")), time.monotonic()
    print(f"Working in {folder}; progress is in stderr.log there.", file=sys.stderr)
    try:
        figures, problems = _soak(options, folder)
    except (SoakError, OSError) as error:
        print(f"error: {error}; see {folder}", file=sys.stderr)
        return 1

    figures["seconds"] = round(time.monotonic() - began)
    for name, figure in figures.items():
        print(f"{name:<32}{figure!s:>12}")
    if problems:
        print(*problems, f"Failed with seed {options.seed}; see {folder}", sep="\n")
        return 1
    print("Every trial is there once, with its reward, and nothing was lost or left behind.")
    shutil.rmtree(folder)
    return 0


def _soak(options: argparse.Namespace, folder: Path) -> tuple[dict[str, object], list[str]]:
    """Runs the job, and returns its figures and what went wrong."""
    random, builder, proxy = Random(options.seed), Builder(folder), Proxy(folder / "engine.sock")
    plan = Plan(folder, options.trials, builder.dockerfile(), random)

    def schedule(kinds: Iterable[str]) -> Schedule:
        chosen = [kind for kind in kinds if kind in options.faults]
        return Schedule(chosen, options.every, Random(random.random()))

    schedules, server, flags = [schedule(faults.FAULTS)], None, ["-aoracle"]
    if options.agent != "oracle":
        schedules.append(schedule(provider.FAULTS))
        server = provider.Provider(plan, schedules[1], Random(random.random()))
        flags = [f"-a./{options.agent}", "-msoak", f"--base-url={server.url}", f"--price={PRICE}"]
    env = {
        "DOCKER_HOST": proxy.host,
        "DRYDOCK_ENGINE_TIMEOUT": "60",
        "PATH": f"{builder.bin}:{os.environ['PATH']}",
    }
    drydock = Drydock(options.drydock.resolve(), folder, env, options.n_concurrent)
    injector = faults.Faults(drydock, proxy, builder, server, random)
    problems = Job(plan, injector, schedules[0]).run(flags)

    figures: dict[str, object] = {"trials": options.trials}
    for each in schedules:
        figures.update(each.hits)
        if options.trials >= _TRIALS_FOR_ALL_FAULTS:
            problems += (f"the job ended before this fault hit: {it}" for it in each.missed())
    figures["retries"] = drydock.log.read_text().count(": trying again after: ")
    figures["resumes"] = len(drydock.pids) - 1
    if server:
        result = json.loads((drydock.results / "result.json").read_bytes())["drydock"]
        spent, estimated = _dollars(result)
        if _dollars(json.loads(drydock.json_report())) != (spent, estimated):
            problems.append("the report and result.json disagree on the dollars")
        account = Account(server.charges, drydock.stops, spent, estimated)
        figures.update(account.figures())
        problems += account.problems()
    return figures, problems


def _dollars(record: Mapping[str, float | None]) -> tuple[float, float]:
    return record.get("spent_usd") or 0, record.get("estimated_usd") or 0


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
    add(
        "--agent",
        choices=["program", "python", "oracle"],
        default="program",
        help="program has an image to build, python uses the driver, and oracle calls no model",
    )
    add(
        "--faults",
        nargs="*",
        choices=_FAULTS,
        default=_FAULTS,
        metavar="KIND",
        help="the kinds of fault to cause; with no KIND, none",
    )
    options = parser.parse_args()
    if not options.drydock.is_file():
        parser.error(f"{options.drydock} is missing: cargo build --release, or pass --drydock")
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)
