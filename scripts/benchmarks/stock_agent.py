"""How soon the real Claude Code, which installs itself in the task's container, calls its model."""

from __future__ import annotations

import json
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from installers import proxy

from .bench import Bench
from .harnesses import BenchError, Harness
from .model import QuietHandler, serving
from .table import Figure
from .task import MEMORY_MB, write_task

AGENT = "claude-code"
MODEL = "anthropic/claude-sonnet-5-5"
# The tests install the agent on this image too, so a run after them finds that done.
_DOCKERFILE = Path(__file__).resolve().parents[2] / "tasks/hello-world/environment/Dockerfile"
_CERTIFICATES = "/etc/bench-certificates.pem"


def first_call(bench: Bench) -> list[Figure]:
    """from the command's start to Claude Code's first model call"""
    task = write_task(bench.scratch)
    (task / "task.toml").write_text(f"[environment]\nmemory_mb = {4 * MEMORY_MB}\n")
    (task / "environment/Dockerfile").write_bytes(_DOCKERFILE.read_bytes())
    with proxy.serving() as hosts, _model() as (url, calls):

        def seconds_to_call(harness: Harness, *flags: str) -> float:
            calls.clear()
            began = time.perf_counter()
            harness.run(task, "-m", MODEL, "--base-url", url, *flags, agent=AGENT)
            return calls[0] - began

        key = ["--api-key-name", "BENCH_API_KEY"]
        first = seconds_to_call(bench.drydock.with_variables(hosts.variables()), *key)
        figures = [Figure("drydock, as it installs", first, "s")] if hosts.requests else []

        # Now any download of drydock's would have to pass the proxy, which notes each request.
        watched = {"http_proxy": hosts.url, "https_proxy": hosts.url, "no_proxy": "127.0.0.1"}
        drydock = bench.drydock.with_variables(watched)
        later, of_harbor = [], []
        for _ in range(bench.sizes.repeats):
            hosts.requests.clear()
            later.append(seconds_to_call(drydock, *key))
            if hosts.requests:
                raise BenchError(f"a later trial downloaded from {hosts.requests}")
            for peer in bench.peers[-1:]:
                of_harbor.append(seconds_to_call(peer.with_service(_online(bench, hosts)), *key))

    ours = Figure("drydock, in later trials", median(later), "s", "with no request for a download")
    figures.append(ours)
    if of_harbor:
        figures.append(Figure("Harbor, in every trial", median(of_harbor), "s").against(ours))
    return figures


def _online(bench: Bench, hosts: proxy.Proxy) -> dict[str, object]:
    """Compose's settings for a container that shares this machine's network and uses the proxy."""
    bundle = bench.scratch / "certificates.pem"
    system = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
    bundle.write_text(system.read_text() + hosts.authority.read_text())
    variables = {
        "https_proxy": hosts.url,
        "no_proxy": proxy.DIRECT,
        "CURL_CA_BUNDLE": _CERTIFICATES,
    }
    volumes = [f"{bundle}:{_CERTIFICATES}:ro"]
    return {"network_mode": "host", "environment": variables, "volumes": volumes}


@contextmanager
def _model() -> Iterator[tuple[str, list[float]]]:
    """A model that solves the task with one command, and notes the time of each call."""
    calls: list[float] = []

    class Handler(QuietHandler):
        def do_POST(self) -> None:
            calls.append(time.perf_counter())
            events = _events(has_result=b'"tool_result"' in self.body())
            body = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with serving(Handler) as url:
        yield url.removesuffix("/v1"), calls


def _events(has_result: bool) -> list[dict[str, object]]:
    block: dict[str, object] = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": '{"command": "touch /tmp/done"}'}
    if has_result:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 10, "output_tokens": 1}
    message = {"id": "msg_1", "role": "assistant", "model": "x", "content": [], "usage": usage}
    stop = {"stop_reason": "end_turn" if has_result else "tool_use"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]
