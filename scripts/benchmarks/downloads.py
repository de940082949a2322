"""The download cache: a verifier that installs its tools, many trials at once, and a large file."""

from __future__ import annotations

import ssl
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from .bench import Bench
from .harnesses import BenchError
from .table import Figure
from .task import IMAGE, MEMORY_MB, write_task

# What nearly every public verifier does before its first test.
STEPS = {
    "apt-get update": "apt-get update",
    "apt-get install": "apt-get install -y curl",
    "pip install": "pip install --break-system-packages uv",
    "uvx": "uvx --with pytest-json-ctrf==0.3.5 pytest==8.4.1 --version",
}
FILES = 10
FILE_BYTES = 10**6

# On this machine's loopback. Unlike 127.0.0.1, a container asks its proxy for it.
_HOST = "127.0.0.2"
_CHUNK = bytes(range(250)) * 4000
_PASS = "mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt\n"
# Fails unless the URL has as many bytes as its last part says.
_GET = """get() { python3 -c '
import sys, urllib.request
answer = urllib.request.urlopen(sys.argv[1])
size = sum(iter(lambda: len(answer.read(1 << 20)), 0))
sys.exit(size != int(sys.argv[1].rpartition("/")[2]))' "$1"; }
"""


def set_up(bench: Bench) -> list[Figure]:
    """Each of STEPS, from this machine's package sources and from the record, in turns."""
    script = _script(STEPS)
    task = _task(bench, script)
    bench.drydock.run(task, agent="oracle")
    direct, cached = [], []
    for _ in range(bench.sizes.repeats):
        direct.append(_times(_run_directly(script)))
        job = bench.drydock.run(task, "--offline", agent="oracle")
        cached.append(_times(_printed(job.folder)))
    floor = Figure("direct", median(sum(run.values()) for run in direct), "s")
    ours = Figure("from the cache", median(sum(run.values()) for run in cached), "s")
    figures = [floor, ours.against(floor)]
    for step in STEPS:
        alone = Figure("direct", median(run[step] for run in direct), "s")
        figures.append(Figure(f"  {step}", median(run[step] for run in cached), "s").against(alone))
    return figures


def at_once(bench: Bench) -> list[Figure]:
    """Trials that all start with an empty cache, and want the same files."""
    trials = bench.sizes.waiting_trials
    with _server() as (url, requests):
        gets = " && ".join(f"get {url}/{number}/{FILE_BYTES}" for number in range(FILES))
        task = _task(bench, _script({"get": gets}))
        flags = ["-n", str(trials), "--allow-verifier-host", _HOST]
        job = bench.drydock.run(task, *flags, agent="oracle", trials=trials)
    if list(requests.values()) != [1] * FILES:
        raise BenchError(f"the files were not fetched once each: {dict(requests)}")
    return [
        Figure("files that the trials got", trials * FILES, ""),
        Figure("requests upstream", sum(requests.values()), "", "counted by the server"),
        Figure("drydock's peak memory", job.peak_bytes, "MB"),
    ]


def large_file(bench: Bench) -> list[Figure]:
    """One file, directly, while it is recorded, and from the record."""
    with _server() as (url, _):
        script = _script({"get": f"get {url}/{2 * bench.sizes.flood_bytes}"})
        task = _task(bench, script)
        floor = Figure("direct", _times(_run_directly(script))["get"], "s", "over loopback")
        figures = [floor]
        for label in ("while it is recorded", "from the cache"):
            job = bench.drydock.run(task, "--allow-verifier-host", _HOST, agent="oracle")
            figures.append(Figure(label, _times(_printed(job.folder))["get"], "s").against(floor))
            figures.append(Figure("  drydock's peak memory", job.peak_bytes, "MB"))
    return figures


def _script(steps: dict[str, str]) -> str:
    """A test.sh that prints the nanoseconds of each step, and passes if all succeed."""
    timed = (
        f"began=$(date +%s%N)\n({command}) >/dev/null\n"
        f'echo "timed:{name}:$(($(date +%s%N) - began))"\n'
        for name, command in steps.items()
    )
    return "".join(["#!/bin/bash\nset -e\n", _GET, *timed, _PASS])


def _task(bench: Bench, script: str) -> Path:
    task = write_task(bench.scratch)
    (task / "tests/test.sh").write_text(script)
    return task


def _printed(job: Path) -> str:
    return next(job.glob("*/verifier/test-stdout.txt")).read_text()


def _times(printed: str) -> dict[str, float]:
    fields = (line.split(":") for line in printed.splitlines() if line.startswith("timed:"))
    return {name: int(nanoseconds) / 1e9 for _, name, nanoseconds in fields}


def _run_directly(script: str) -> str:
    """Runs it under the task's limits, with this machine's network and certificates."""
    bundle = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    command = ["docker", "run", "--rm", "--network=host", "--cpus=1", f"--memory={MEMORY_MB}m"]
    command += [f"--volume={bundle}:/ca.pem:ro", "-ePIP_CERT=/ca.pem", "-eSSL_CERT_FILE=/ca.pem"]
    command += [IMAGE, "bash", "-c", script]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@contextmanager
def _server() -> Iterator[tuple[str, Counter[str]]]:
    """Answers each request with as many bytes as the last part of its path says, and counts it."""
    requests: Counter[str] = Counter()
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            with lock:
                requests[self.path] += 1
            size = int(self.path.rpartition("/")[2])
            self.send_response(200)
            self.send_header("Content-Length", str(size))
            self.end_headers()
            for _ in range(size // len(_CHUNK)):
                self.wfile.write(_CHUNK)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((_HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{_HOST}:{server.server_port}", requests
        finally:
            server.shutdown()
