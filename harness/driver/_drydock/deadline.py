"""The agent's deadline, which drydock can move."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from contextlib import suppress

from .bridge import Bridge

# An answer is reused for this long, so that reading the deadline in a tight loop is cheap.
MAX_AGE_SECONDS = 0.05


class Deadline:
    """Asks drydock for the current deadline, from any thread, with or without an event loop."""

    def __init__(self, bridge: Bridge, first: float) -> None:
        self._bridge = bridge
        self._value = first
        self._asked_at = time.monotonic()
        self._pid = os.getpid()
        # Reentrant, because a signal handler may read the deadline while its thread is doing so.
        self._lock = threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def current(self) -> float:
        """The deadline as Unix time. If drydock cannot be asked, the last answer stands."""
        # A forked child shares the bridge's streams, and would take its parent's answers.
        if self._is_old() and os.getpid() == self._pid:
            with self._lock:
                if self._is_old() and not self._bridge.is_interrupted():
                    self._ask()
        return self._value

    def _is_old(self) -> bool:
        return time.monotonic() - self._asked_at > MAX_AGE_SECONDS

    def _ask(self) -> None:
        asked_at = time.monotonic()
        # drydock refuses the call after `finish`, and a full container has no room for a thread.
        with suppress(RuntimeError, OSError):
            loop = self._own_loop()
            call = asyncio.run_coroutine_threadsafe(self._bridge.call("start", {}), loop)
            self._value = call.result()["deadline"]
        self._asked_at = asked_at

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        """A loop in another thread, since the reader's own loop stands still while it waits."""
        if self._loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="drydock-deadline", daemon=True).start()
            self._loop = loop
        return self._loop
