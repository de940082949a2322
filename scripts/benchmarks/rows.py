"""The rows. Each is a function whose docstring is its heading."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from statistics import mean, median

from . import (
    artifacts,
    baseagent,
    downloads,
    load,
    report,
    requirements,
    screening,
    season,
    serve,
    stock_agent,
    swerex,
    tampering,
    viewer,
)
from .bench import FULL, Bench
from .engine import floor_seconds
from .harnesses import BenchError, Harness
from .model import STREAM_CHUNKS, STREAM_GAP_SEC, model_flags, scripted_model
from .table import Figure
from .task import write_task

AT_ONCE = 4
EXECS_A_ROUND = 20
LINES = f"yes {'x' * 79}"


def exec_row(bench: Bench) -> list[Figure]:
    """a Python agent's environment.exec("true")"""
    rounds = bench.sizes.exec_rounds
    floor, ours = python_execs(bench, bench.drydock, rounds)
    peers = [python_execs(bench, peer, bench.sizes.repeats)[1] for peer in bench.peers]
    if bench.swerex:
        seconds = swerex.exec_seconds(bench.swerex, bench.scratch, rounds * EXECS_A_ROUND)
        peers.append(Figure("SWE-ReX, with no container", median(seconds), "ms"))
    return [floor, ours, *(peer.against(ours) for peer in peers)]


def baseagent_exec_row(bench: Bench) -> list[Figure]:
    """baseagent's shell_command("true")"""
    times = baseagent.execs(bench.drydock, bench.scratch, bench.sizes.exec_rounds, EXECS_A_ROUND)
    return _beside_spawn("baseagent", times)


def output_row(bench: Bench) -> list[Figure]:
    """time and the harness's peak memory while `yes | head` prints 1 GB"""
    return _flood(bench, f"{LINES} | head -c {bench.sizes.flood_bytes}")


def cat_output_row(bench: Bench) -> list[Figure]:
    """the same from `cat`, whose writes are larger and cost it less"""
    files = f"$(yes /tmp/lines | head -n {bench.sizes.flood_bytes // 10**6})"
    return _flood(bench, f"{LINES} | head -c {10**6} >/tmp/lines; cat {files}")


def gateway_row(bench: Bench) -> list[Figure]:
    """what the gateway adds to a model call from the agent's container"""
    calls = bench.sizes.model_calls
    direct, relayed = [], []
    with scripted_model() as url:
        for _ in range(bench.sizes.repeats):
            task = write_task(bench.scratch, "model", calls=calls, url=url)
            direct.append(bench.drydock.run(task, "--agent-on-host").measured())
            task = write_task(bench.scratch, "model", calls=calls)
            relayed.append(bench.drydock.run(task, *model_flags(url)).measured())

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


def waiting_row(bench: Bench) -> list[Figure]:
    """64 trials at once, each waiting on a slow model"""
    return [*load.waiting(bench, "baseagent", "baseagent"), *load.waiting(bench, "Python", None)]


def long_job_row(bench: Bench) -> list[Figure]:
    """2,000 trivial oracle trials against 200, 4 at a time"""
    return load.long_job(bench, AT_ONCE)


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


def patch_row(bench: Bench) -> list[Figure]:
    """baseagent's apply_patch of 2,000 misplaced hunks, and of ten times as many"""
    few = 2000 if bench.sizes is FULL else 200
    figures = []
    for name, repetitive in (("distinct", False), ("repeating", True)):
        times = {
            hunks: baseagent.patch_seconds(bench.baseagent, bench.scratch, hunks, repetitive)
            for hunks in (few, few * 10)
        }
        figures += _against_first(
            [Figure(f"{hunks:,} hunks, {name} lines", time, "ms") for hunks, time in times.items()]
        )
    return figures


def report_row(bench: Bench) -> list[Figure]:
    """the reports of 100 submissions x 89 tasks x 5 attempts"""
    submissions = 100 if bench.sizes is FULL else 10
    return report.measure(bench.drydock, bench.scratch, submissions, bench.sizes.repeats)


def tampering_row(bench: Bench) -> list[Figure]:
    """grading honest work with tests that take 3 s, and checking it for tampering"""
    return tampering.checking(bench)


def screening_row(bench: Bench) -> list[Figure]:
    """screening 1,000 entries of 200 KB for copies and stored answers"""
    entries = 1000 if bench.sizes is FULL else 6
    return screening.measure(bench.drydock, bench.scratch, entries, bench.sizes.repeats)


def season_row(bench: Bench) -> list[Figure]:
    """planning a challenge with 1,000 entries x 89 tasks x 5 attempts on record"""
    entries, tasks = (1000, 89) if bench.sizes is FULL else (10, 1)
    return season.measure(bench.drydock, bench.scratch, entries, tasks, bench.sizes.repeats)


def verifier_row(bench: Bench) -> list[Figure]:
    """a verifier's apt-get, pip and uvx, directly and from the download cache"""
    return downloads.set_up(bench)


def shared_downloads_row(bench: Bench) -> list[Figure]:
    """64 trials at once that download the same 10 files, with an empty cache"""
    return downloads.at_once(bench)


def large_download_row(bench: Bench) -> list[Figure]:
    """a verifier that downloads 2 GB"""
    return downloads.large_file(bench)


ROWS: dict[str, Callable[[Bench], list[Figure]]] = {
    "exec": exec_row,
    "baseagent-exec": baseagent_exec_row,
    "output": output_row,
    "cat-output": cat_output_row,
    "gateway": gateway_row,
    "trials": trials_row,
    "python-trials": python_trials_row,
    "one-trial": one_trial_row,
    "requirements": requirements.first_run,
    "artifacts": artifacts.saving,
    "waiting": waiting_row,
    "long-job": long_job_row,
    "agent-steps": agent_steps_row,
    "agent-tool": agent_tool_row,
    "patch": patch_row,
    "report": report_row,
    "view": viewer.viewing,
    "tampering": tampering_row,
    "screening": screening_row,
    "season": season_row,
    "serve": serve.deadline,
    "verifier": verifier_row,
    "cache-shared": shared_downloads_row,
    "cache-large": large_download_row,
    "stock-agent": stock_agent.first_call,
}


def python_execs(bench: Bench, harness: Harness, rounds: int) -> list[Figure]:
    """The bare spawn and the probe agent's `exec`, taking turns in one container of `harness`."""
    task = write_task(bench.scratch, "execs", rounds=rounds, batch=EXECS_A_ROUND)
    return _beside_spawn(harness.label, harness.run(task).measured())


def _beside_spawn(label: str, times: Mapping[str, list[float]]) -> list[Figure]:
    spawn = median(times["spawn"])
    floor = Figure("bare spawn", spawn, "ms", "bash -c true, in the same container")
    return [floor, Figure(label, median(times["exec"]), "ms").against(floor)]


def _flood(bench: Bench, command: str) -> list[Figure]:
    """A command's output counted where it is printed, and then delivered by each harness."""
    size, scratch = f"{bench.sizes.flood_bytes}\n", bench.scratch
    counted = write_task(scratch, "printing", command=f"{command} | wc -c", start=size, end=size)
    whole = write_task(scratch, "printing", command=f"{command}; echo END", start="x", end="END\n")
    floors, ours = [], []
    for _ in range(bench.sizes.repeats):
        floors += bench.drydock.run(counted).measured()["command"]
        ours.append(bench.drydock.run(whole))
    jobs = {bench.drydock.label: ours, **{peer.label: [peer.run(whole)] for peer in bench.peers}}

    times, peaks = [], []
    for label, runs in jobs.items():
        times.append(Figure(label, median(job.measured()["command"][0] for job in runs), "s"))
        peaks.append(Figure(f"{label}: memory", median(job.peak_bytes for job in runs), "MB"))
    floor = Figure("into wc -c", median(floors), "s", "in such a container")
    first, *peers = _against_first(times)
    return [floor, first.against(floor), *peers, *_against_first(peaks)]


def _jobs(bench: Bench, trials: int, agent: str | None) -> list[Figure]:
    """Whole jobs, with the floor and each harness taking turns. Harbor as shipped has one."""
    task = write_task(bench.scratch)
    often = "once" if agent else "twice"
    floors = []
    times: dict[str, list[float]] = {}
    for repeat in range(bench.sizes.repeats):
        floors.append(floor_seconds(trials, AT_ONCE, with_agents=agent is None))
        for harness in (bench.drydock, *(bench.peers[-1:] if repeat else bench.peers)):
            job = harness.run(task, "-n", str(AT_ONCE), agent=agent, trials=trials)
            times.setdefault(harness.label, []).append(job.seconds)
    floor = Figure(
        "engine alone", median(floors), "s", f"create, start and remove, {often} a trial"
    )
    ours, *peers = _against_first([Figure(name, median(run), "s") for name, run in times.items()])
    return [floor, ours.against(floor), *peers]


def _against_first(figures: list[Figure]) -> list[Figure]:
    first, *rest = figures
    return [first, *(figure.against(first) for figure in rest)]
