"""A scripted chat-completions server on loopback, which answers at once."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Call = tuple[str, dict[str, object]]

STREAM_CHUNKS = 10
STREAM_GAP_SEC = 0.05

_USAGE = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
_MESSAGE = {"role": "assistant", "content": "pong"}


def scripted_model() -> AbstractContextManager[str]:
    """A model that always says the same, streamed if asked."""
    return serving(_Handler)


def model_flags(url: str) -> list[str]:
    """The flags that point drydock at a scripted model."""
    return ["-m", "x", "--base-url", url, "--api-key-name", "BENCH_API_KEY"]


def tool_calls(turn: int, calls: Sequence[Call]) -> list[object]:
    """`calls` in the form of a message's `tool_calls`, streamed or not."""
    return [
        {
            "index": place,
            "id": f"call_{turn}_{place}",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for place, (name, given) in enumerate(calls)
    ]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(handler: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    """Serves for the length of a block, and gives the base URL."""
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class QuietHandler(BaseHTTPRequestHandler):
    """The base of every scripted model: it sends answers and logs nothing."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # Head and body leave in one write.

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))

    def send_message(self, message: Mapping[str, object]) -> None:
        self.send_response(200)
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = json.dumps({"model": "x", "choices": [choice], "usage": _USAGE}).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream_message(self, message: Mapping[str, object]) -> None:
        """Sends `message` as a stream of one piece, with no pause."""
        choice = {"index": 0, "delta": message, "finish_reason": "stop"}
        self._start_stream()
        self._event(json.dumps({"choices": [choice]}))
        self._end_stream()

    def _start_stream(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _end_stream(self) -> None:
        self._event(json.dumps({"choices": [], "usage": _USAGE}))
        self._event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def _event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def log_message(self, format: str, *args: object) -> None:
        """Keeps quiet."""


class _Handler(QuietHandler):
    def do_POST(self) -> None:
        if json.loads(self.body()).get("stream"):
            self._stream()
        else:
            self.send_message(_MESSAGE)

    def _stream(self) -> None:
        self._start_stream()
        began = time.perf_counter()
        for index in range(STREAM_CHUNKS):
            time.sleep(max(0, began + index * STREAM_GAP_SEC - time.perf_counter()))
            self._event(json.dumps({"choices": [{"index": 0, "delta": _MESSAGE}]}))
            self.wfile.flush()
        self._end_stream()
