"""Times `drydock view` in Chromium: on large jobs, and on a real agent's commands."""

from __future__ import annotations

import fcntl
import json
import shutil
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import datetime, timezone
from pathlib import Path
from statistics import median

from . import report
from .bench import FULL, Bench
from .browser import Browser
from .monitor import ProcessMonitor
from .table import Figure
from .task import write_task

# A large job that counts as running ends this many trials, four a second.
_LATE_TRIALS = 40
_AGENT = """\
class Agent:
    async def run(self, instruction, environment, context):
        await environment.exec("sleep 3")
        for number in range({commands}):
            await environment.exec(f"sleep 1.13 # number {{number}}.")
        await environment.exec("touch /tmp/done")
"""


def viewing(bench: Bench) -> list[Figure]:
    """drydock view in Chromium: jobs of 44,500 trials, and a command's start"""
    submissions = 100 if bench.sizes is FULL else 1
    real = bench.drydock.run(write_task(bench.scratch), agent="oracle").folder
    with closing(Browser(bench.scratch / "profile")) as browser:
        figures = _real_commands(bench, browser, 20 if bench.sizes is FULL else 2)
        for kind in ("challenge", "plain job"):
            job = report.multiply(real, bench.scratch, submissions, is_plain=kind == "plain job")
            bench.drydock.command(job.parent / "table.txt", "report", str(job), "--refresh")
            for state in ("finished", "running"):
                runs = [
                    _large_job(bench, browser, job, state == "running")
                    for _ in range(bench.sizes.repeats)
                ]
                figures.append(Figure(f"{kind}, {state}", len(_trials(job)), "", "trials"))
                for same in zip(*runs):
                    figures.append(same[0]._replace(value=median(it.value for it in same)))
            shutil.rmtree(job.parent)
    return figures


@contextmanager
def _serving(bench: Bench, folder: Path) -> Iterator[tuple[str, ProcessMonitor]]:
    command = [bench.drydock.program, "view", str(folder), "--listen", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().decode().strip(), ProcessMonitor(server.pid)
        finally:
            server.terminate()


def _real_commands(bench: Bench, browser: Browser, commands: int) -> list[Figure]:
    """From each command's `started_at` until it has been painted in its trial's timeline."""
    folder = Path(tempfile.mkdtemp(prefix="view-", dir=bench.scratch))
    (folder / "agent").mkdir()
    (folder / "agent/agent.py").write_text(_AGENT.format(commands=commands))
    seen: list[float] = []

    def watch(_: ProcessMonitor) -> None:
        config = None
        while config is None:
            time.sleep(0.05)
            config = next((it for it in bench.scratch.glob(pattern) if it not in earlier), None)
        with _serving(bench, config.parent) as (url, _server):
            browser.open(f"{url}jobs/job#trial=trivial__1")
            for number in range(commands):
                browser.wait_for(".timeline li", f"number {number}.")
                seen.append(time.time())

    pattern = "jobs-*/job/config.json"
    earlier = set(bench.scratch.glob(pattern))
    job = bench.drydock.run(write_task(folder), agent=str(folder / "agent"), while_running=watch)
    lines = (job.folder / "trivial__1/commands.jsonl").read_text().splitlines()[1:]
    delays = [at - seconds_of(json.loads(line)["started_at"]) for at, line in zip(seen, lines)]
    return [
        Figure("a real command appears", median(delays), "s", f"of {commands}"),
        Figure("  the slowest", max(delays), "s"),
    ]


def _large_job(bench: Bench, browser: Browser, job: Path, is_running: bool) -> list[Figure]:
    """Each time is from the start of a new server, which has read nothing."""
    browser.open("about:blank")
    began = time.perf_counter()
    with _serving(bench, job.parent) as (url, _):
        browser.open(url)
        browser.wait_for("#jobs a")
        figures = [Figure("  the list of jobs", time.perf_counter() - began, "s")]

    browser.open("about:blank")
    with _ending_trials(job) if is_running else nullcontext() as progress:
        began = time.perf_counter()
        with _serving(bench, job.parent) as (url, server):
            browser.open(f"{url}jobs/job")
            browser.wait_for("#trials tbody tr")
            figures.append(Figure("  the job's first page", time.perf_counter() - began, "s"))
            browser.wait_for("#scores tbody tr")
            figures.append(Figure("  with its scores", time.perf_counter() - began, "s"))
            while _unread(url):
                time.sleep(0.1)
            figures.append(Figure("  every result read", time.perf_counter() - began, "s"))
            if progress:
                figures.append(Figure("  slowest of 10 commands", _slowest(browser, progress), "s"))
            began = time.perf_counter()
            browser.value("document.querySelector('#inside').focus()")
            browser.call("Input.insertText", text="pytest")
            browser.wait_for("#trials .hint", "Found in")
            figures.append(Figure("  a search of all trials", time.perf_counter() - began, "s"))
            return [*figures, Figure("  the server's peak memory", server.peak_bytes(), "MB")]


@contextmanager
def _ending_trials(job: Path) -> Iterator[Path]:
    """Acts as a drydock that holds the job and ends trials. Gives one trial's progress file."""
    waiting, working = job.parent / "waiting", job / ".running"
    waiting.mkdir()
    late = [trial.rename(waiting / trial.name) for trial in _trials(job)[-_LATE_TRIALS:]]
    progress = working / late[-1].name / "progress.jsonl"
    progress.parent.mkdir(parents=True)
    _note_command(progress, "true")

    def end_trials() -> None:
        for trial in late:
            time.sleep(0.25)
            trial.rename(job / trial.name)

    with (job / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ending = threading.Thread(target=end_trials)
        ending.start()
        try:
            yield progress
        finally:
            ending.join()
            shutil.rmtree(working)
            waiting.rmdir()


def _slowest(browser: Browser, progress: Path) -> float:
    delays = []
    for number in range(10):
        time.sleep(0.13)
        began = time.perf_counter()
        _note_command(progress, f"echo {number}")
        browser.wait_for(".working code", f"echo {number}")
        delays.append(time.perf_counter() - began)
    return max(delays)


def _note_command(progress: Path, command: str) -> None:
    line = {"at": datetime.now(timezone.utc).isoformat(), "phase": "agent", "command": command}
    with progress.open("a") as file:
        file.write(json.dumps(line) + "\n")


def _trials(job: Path) -> list[Path]:
    return sorted(job.glob("*__*"))


def _unread(url: str) -> int:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}api/jobs/job/status") as answer:
        return int(json.load(answer)["unread"])


def seconds_of(timestamp: str) -> float:
    """Older Pythons cannot read nanoseconds."""
    whole, _, fraction = timestamp.rstrip("Z").partition(".")
    return datetime.fromisoformat(f"{whole}+00:00").timestamp() + float(f"0.{fraction or 0}")
