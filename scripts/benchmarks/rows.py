"""The rows. Each is a function whose docstring is its heading."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from . import baseagent, report
from .engine import floor_seconds
from .harnesses import BenchError, Harness
from .model import STREAM_CHUNKS, STREAM_GAP_SEC, scripted_model
from .table import Figure
from .task import write_task

AT_ONCE = 4
EXECS_A_ROUND = 20


class Sizes(NamedTuple):
    """How much work each row does."""

    repeats: int
    exec_rounds: int
    flood_bytes: int
    model_calls: int
    trials: int


FULL = Sizes(repeats=3, exec_rounds=25, flood_bytes=10**9, model_calls=500, trials=16)
QUICK = Sizes(repeats=1, exec_rounds=1, flood_bytes=2 * 10**7, model_calls=20, trials=2)


class Bench(NamedTuple):
    """What a row measures, and where it works."""

    drydock: Harness
    peers: Sequence[Harness]
    scratch: Path
    sizes: Sizes
    baseagent: str

    @property
    def harnesses(self) -> list[Harness]:
        """drydock, then its peers."""
        return [self.drydock, *self.peers]

    def warm_up(self) -> None:
        """Makes the images and fills the caches, so that no row pays for that."""
        for harness in (self.drydock, *self.peers[-1:]):
            harness.run(write_task(self.scratch))


def exec_row(bench: Bench) -> list[Figure]:
    """a Python agent's environment.exec("true")"""

    def measure(harness: Harness, rounds: int) -> dict[str, float]:
        task = write_task(bench.scratch, "execs", rounds=rounds, batch=EXECS_A_ROUND)
        return {name: median(times) for name, times in harness.run(task).measured().items()}

    medians = measure(bench.drydock, bench.sizes.exec_rounds)
    floor = Figure("bare spawn", medians["spawn"], "ms", "bash -c true, in the same container")
    ours = Figure("drydock", medians["exec"], "ms")
    rounds = bench.sizes.repeats
    peers = [Figure(peer.label, measure(peer, rounds)["exec"], "ms") for peer in bench.peers]
    return [floor, ours.against(floor), *(peer.against(ours) for peer in peers)]


def output_row(bench: Bench) -> list[Figure]:
    """time and the harness's peak memory while a command prints 1 GB"""
    task = write_task(bench.scratch, "flood", size=bench.sizes.flood_bytes)
    repeats = range(bench.sizes.repeats)
    times, peaks = [], []
    for harness in bench.harnesses:
        jobs = [harness.run(task) for _ in repeats]
        seconds = median(job.measured()["command"][0] for job in jobs)
        times.append(Figure(harness.label, seconds, "s"))
        peak = median(job.peak_bytes for job in jobs)
        peaks.append(Figure(f"{harness.label}: memory", peak, "MB"))
    return [*_against_first(times), *_against_first(peaks)]


def gateway_row(bench: Bench) -> list[Figure]:
    """what the gateway adds to a model call from the agent's container"""
    calls = bench.sizes.model_calls
    direct, relayed = [], []
    with scripted_model() as url:
        model = ["-m", "x", "--base-url", url, "--api-key-name", "BENCH_API_KEY"]
        for _ in range(bench.sizes.repeats):
            task = write_task(bench.scratch, "model", calls=calls, url=url)
            direct.append(bench.drydock.run(task, "--agent-on-host").measured())
            task = write_task(bench.scratch, "model", calls=calls)
            relayed.append(bench.drydock.run(task, *model).measured())

    lags = []
    for before, after in zip(direct, relayed):
        if {len(before["chunk"]), len(after["chunk"])} != {STREAM_CHUNKS}:
            raise BenchError(f"a stream did not have its {STREAM_CHUNKS} chunks")
        lags += [late - early for early, late in zip(before["chunk"], after["chunk"])]
    if median(lags) > STREAM_GAP_SEC / 2:
        raise BenchError(f"stream chunks were held back, by {median(lags) * 1e3:.0f} ms")

    floor = median(seconds for run in direct for seconds in run["call"])
    ours = median(seconds for run in relayed for seconds in run["call"])
    spacing = f"{STREAM_CHUNKS} chunks, sent {STREAM_GAP_SEC * 1e3:.0f} ms apart"
    return [
        Figure("direct call", floor, "ms", "from the host, to a server on loopback"),
        Figure("through the gateway", ours, "ms"),
        Figure("added to a call", ours - floor, "ms"),
        Figure("added to a stream's chunk", median(lags), "ms", spacing),
    ]


def trials_row(bench: Bench) -> list[Figure]:
    """16 trivial oracle trials, 4 at a time"""
    return _jobs(bench, bench.sizes.trials, agent="oracle")


def python_trials_row(bench: Bench) -> list[Figure]:
    """the same with a Python agent, which drydock gives a container of its own"""
    return _jobs(bench, bench.sizes.trials, agent=None)


def one_trial_row(bench: Bench) -> list[Figure]:
    """one trivial oracle trial, from start to exit"""
    return _jobs(bench, trials=1, agent="oracle")


def agent_steps_row(bench: Bench) -> list[Figure]:
    """baseagent's own time in each of 500 steps that read 10 KB, window and trajectory included"""
    seconds = baseagent.alone(bench.baseagent, bench.scratch, bench.sizes.model_calls)
    fifth = len(seconds) // 5
    early = Figure("second fifth of the run", median(seconds[fifth : 2 * fifth]), "ms")
    return [
        Figure("a step", median(seconds), "ms"),
        Figure("a step, mean", mean(seconds), "ms", "with loading the tokenizer, and compactions"),
        early,
        Figure("last fifth of the run", median(seconds[-fifth:]), "ms").against(early),
    ]


def agent_tool_row(bench: Bench) -> list[Figure]:
    """a whole baseagent step with a read_file in a container, gateway included"""
    seconds = baseagent.in_container(bench.drydock, bench.scratch, bench.sizes.model_calls // 5)
    return [Figure("a step", median(seconds), "ms", "the exec row has Harbor's one exec")]


def report_row(bench: Bench) -> list[Figure]:
    """the reports of 100 submissions x 89 tasks x 5 attempts"""
    submissions = 100 if bench.sizes is FULL else 10
    return report.measure(bench.drydock, bench.scratch, submissions, bench.sizes.repeats)


ROWS: dict[str, Callable[[Bench], list[Figure]]] = {
    "exec": exec_row,
    "output": output_row,
    "gateway": gateway_row,
    "trials": trials_row,
    "python-trials": python_trials_row,
    "one-trial": one_trial_row,
    "agent-steps": agent_steps_row,
    "agent-tool": agent_tool_row,
    "report": report_row,
}


def _jobs(bench: Bench, trials: int, agent: str | None) -> list[Figure]:
    """Whole jobs, with the floor and each harness taking turns."""
    task = write_task(bench.scratch)
    floors = []
    times: dict[str, list[float]] = {harness.label: [] for harness in bench.harnesses}
    for _ in range(bench.sizes.repeats):
        floors.append(floor_seconds(trials, AT_ONCE))
        for harness in bench.harnesses:
            job = harness.run(task, "-n", str(AT_ONCE), agent=agent, trials=trials)
            times[harness.label].append(job.seconds)
    floor = Figure("engine alone", median(floors), "s", "create, start and remove, once a trial")
    ours, *peers = _against_first([Figure(name, median(run), "s") for name, run in times.items()])
    return [floor, ours.against(floor), *peers]


def _against_first(figures: list[Figure]) -> list[Figure]:
    first, *rest = figures
    return [first, *(figure.against(first) for figure in rest)]
