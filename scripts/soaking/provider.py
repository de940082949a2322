"""A model server on loopback. It answers the tasks' questions, fails on purpose, and bills."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from typing import Any

from .money import Charge
from .plan import AGENT_TIMEOUT_SECONDS, BURN_CPU, Plan
from .schedule import Schedule

# Faults of one call, with the status and the headers of each.
_ERRORS: dict[str, tuple[int, dict[str, str]]] = {
    "429": (429, {}),
    "429 with Retry-After": (429, {"Retry-After": "1"}),
    "500": (500, {}),
    "503": (503, {}),
    "529": (529, {}),
}
# Faults of every call for a while, with the least and the most seconds that each lasts.
_SPELLS = {"burst of errors": (1, 4), "long outage": (AGENT_TIMEOUT_SECONDS + 1,) * 2}
_DROP, _CUT = "connection dropped", "reply cut"
FAULTS = (*_ERRORS, *_SPELLS, _DROP, _CUT)


@dataclass
class Hold:
    """Keeps one call in flight, so that a fault can hit it."""

    needs_cpu: bool
    caught: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class Provider:
    def __init__(self, plan: Plan, schedule: Schedule, random: Random) -> None:
        self.charges: list[Charge] = []
        self._plan, self._schedule, self._random = plan, schedule, random
        self._lock = threading.Lock()
        self._answered = 0
        self._next_fault_at = 1
        self._spell_ends = 0.0
        self._hold: Hold | None = None
        server = _Server(self)
        self.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    @contextmanager
    def holding(self, needs_cpu: bool = False) -> Iterator[Hold]:
        """Holds back the next answer for a block. With `needs_cpu`, its trial gets busy work."""
        self._hold = hold = Hold(needs_cpu)
        try:
            yield hold
        finally:
            self._hold = None
            hold.released.set()

    def serve(self, request: Mapping[str, Any], client: _Handler) -> None:
        # drydock's own requests ask about no task.
        task = self._plan.tasks.get(str(request["messages"][-1]["content"]))
        stream = bool(request.get("stream"))
        with self._lock:
            fault = self._fault_for(is_agents=task is not None, stream=stream)
            # Each call has a price of its own, so that a sum of prices tells which calls it covers.
            charge = Charge(self._random.randrange(1_000, 30_000), cut=fault == _CUT)
            if fault in (None, _CUT):
                self.charges.append(charge)
            hold = self._hold if task and fault is None else None
            if hold:
                self._hold = None
        answer = str(task.reward) if task else "OK"
        if hold and hold.needs_cpu:
            # The agent puts the answer into its command.
            answer += f"; {BURN_CPU}"
        if fault in _ERRORS:
            status, headers = _ERRORS[fault]
            client.send_json(status, {"error": {"message": "Try again later."}}, headers)
        elif fault != _DROP:
            if hold:
                hold.caught.set()
                hold.released.wait()
            try:
                client.send_answer(answer, charge, stream)
            finally:
                charge.ended = time.monotonic()

    def _fault_for(self, is_agents: bool, stream: bool) -> str | None:
        if time.monotonic() < self._spell_ends:
            return self._random.choice([*_ERRORS, _DROP])
        if not is_agents:
            return None
        is_time = self._schedule.hits and self._answered >= self._next_fault_at
        fault = self._schedule.due() if is_time else None
        if fault is None or (fault == _CUT and not stream):
            self._answered += 1
            return None
        self._schedule.record_hit()
        calls_left = len(self._plan.trials) - self._answered
        self._next_fault_at = self._answered + self._schedule.gap(calls_left)
        if fault in _SPELLS:
            self._spell_ends = time.monotonic() + self._random.uniform(*_SPELLS[fault])
            return "503"
        return fault


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, provider: Provider) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        """Serves one request. drydock may be killed at any point of it."""
        with suppress(ConnectionError, json.JSONDecodeError):
            self.handle_one_request()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.provider.serve(json.loads(body), self)

    def send_json(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        data = json.dumps(body).encode()
        self._send_head(status, "application/json", {"Content-Length": str(len(data)), **headers})
        self.wfile.write(data)

    def send_answer(self, text: str, charge: Charge, stream: bool) -> None:
        tokens = charge.tokens
        usage = {"prompt_tokens": tokens - 2, "completion_tokens": 2, "total_tokens": tokens}
        if not stream:
            message = {"role": "assistant", "content": text}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return self.send_json(200, {"choices": [choice], "usage": usage}, {})
        self._send_head(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
        self._send_delta(text[:2], None)
        time.sleep(0.05)
        if not charge.cut:
            self._send_delta(text[2:], "stop")
            self._send_event(json.dumps({"choices": [], "usage": usage}))
            self._send_event("[DONE]")
            self.wfile.write(b"0\r\n\r\n")

    def _send_head(self, status: int, kind: str, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_delta(self, text: str, finish_reason: str | None) -> None:
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
        self._send_event(json.dumps({"choices": [choice]}))

    def _send_event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def log_message(self, format: str, *args: object) -> None:
        """Keeps quiet."""
