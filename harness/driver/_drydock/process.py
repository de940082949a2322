"""This process's streams, debugger and exit."""

from __future__ import annotations

import gc
import io
import os
import stat
import sys
from contextlib import suppress
from typing import NoReturn


def take_bridge_streams() -> tuple[int, int]:
    """Moves the bridge to descriptors that neither `print` nor a child process can reach."""
    bridge_fds = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return bridge_fds


def debug_on_terminal(*_args: object, **_kwargs: object) -> None:
    """`breakpoint()` for a process whose standard streams are not the terminal."""
    try:
        terminal_in, terminal_out = open("/dev/tty"), open("/dev/tty", "w")  # noqa: SIM115
    except OSError:
        print("breakpoint() skipped: it needs --agent-on-host and a terminal", file=sys.stderr)
        return
    import pdb

    pdb.Pdb(stdin=terminal_in, stdout=terminal_out).set_trace(sys._getframe(1))


def flush_files() -> None:
    """Flushes what the agent left open, as an orderly exit would."""
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in [item for item in gc.get_objects() if type(item) in buffered]:
        with suppress(Exception):
            # Flushing a pipe or a socket could block for ever.
            if file.fileno() in (1, 2) or stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.flush()


def exit_on_disconnect() -> NoReturn:
    """Exits because drydock has closed the bridge, so that no agent outlives its trial."""
    flush_files()
    os._exit(1)
