"""Headless Chromium, driven through its DevTools protocol over a pair of pipes."""

from __future__ import annotations

import json
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from .harnesses import BenchError

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,900",
    "--remote-debugging-pipe",
)
_PATIENCE_SEC = 300


class Browser:
    """One tab. Close it to end Chromium."""

    def __init__(self, profile: Path) -> None:
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if program is None:
            raise BenchError("Chromium is not on the PATH")
        # It reads the protocol on descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 >/dev/null 2>&1']
        self._process = subprocess.Popen(
            [*shell, program, *_FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._unread = b""
        self._calls = 0
        self._session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def close(self) -> None:
        self._process.communicate()

    def call(self, method: str, **params: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._calls += 1
        call = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(call).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                if not (chunk := self._process.stdout.read(1 << 16)):
                    raise BenchError("Chromium has stopped")
                self._unread += chunk
            line, self._unread = self._unread.split(b"\0", 1)
            if (message := json.loads(line)).get("id") == self._calls:
                return message.get("result", {})

    def open(self, url: str) -> None:
        self.call("Page.navigate", url=url)

    def value(self, expression: str) -> Any:
        """The value of a JavaScript expression or promise, or None if it throws."""
        done = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        return done.get("result", {}).get("value")

    def wait_for(self, selector: str, text: str = "") -> None:
        """Returns once such an element has that text, and the page has been painted."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        deadline = time.monotonic() + _PATIENCE_SEC
        while not self.value(f"{found}.some((it) => it.textContent.includes({json.dumps(text)}))"):
            if time.monotonic() > deadline:
                raise BenchError(f"the page has no {selector} with {text!r}")
            time.sleep(0.01)
        self.value("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
