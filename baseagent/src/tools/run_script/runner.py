"""Runs a script inside the environment, and carries its tool calls to the agent.

Messages are JSON, one a line, on the original standard input and output. Whatever the script and
its children print goes to standard error. Works on Python 3.7 and later.
"""

from __future__ import annotations

import ast
import json
import linecache
import os
import sys
import threading
import traceback
from typing import Any, Callable

SCRIPT = "<script>"


class ToolError(Exception):
    """A tool call that failed."""


class Result(str):
    """A tool's output, with the note that the model would see below it."""

    footer: str
    exit_code: int | None


class Channel:
    """Takes over standard input and output, so that the script cannot disturb them."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Any:
        return json.loads(self._input.readline())

    def send(self, message: object) -> None:
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        self._output.write(line + b"\n")
        self._output.flush()


class Tools:
    """`tools.NAME(...)`. Positional arguments are the tool's required ones, in order."""

    def __init__(self, channel: Channel, required: dict[str, list[str]]) -> None:
        self._channel = channel
        self._required = required
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., Result]:
        def call(*values: object, **arguments: object) -> Result:
            names = self._required.get(name, [])
            if name in self._required and len(values) > len(names):
                raise TypeError(f"{name} takes only {names} by position")
            text = to_json({**dict(zip(names, values)), **arguments}, str)
            with self._lock:
                self._channel.send({"call": {"name": name, "arguments": text}})
                answer = self._channel.receive()
            if answer["failed"]:
                raise ToolError(answer["text"])
            result = Result(answer["text"])
            result.footer, result.exit_code = answer["footer"], answer["exit_code"]
            return result

        return call


def to_json(value: object, default: Callable[[Any], object]) -> str:
    try:
        return json.dumps(value, default=default, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(repr(value), ensure_ascii=False)


def to_serializable(value: object) -> object:
    return sorted(value, key=repr) if isinstance(value, (set, frozenset)) else str(value)


def evaluate(code: str, scope: dict[str, object]) -> object:
    """Runs `code`, and gives the value of its last statement if that is an expression."""
    linecache.cache[SCRIPT] = (len(code), None, code.splitlines(keepends=True), SCRIPT)
    tree = ast.parse(code, SCRIPT)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, SCRIPT, "exec"), scope)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), SCRIPT, "eval"), scope)
    return None


def format_traceback(error: BaseException) -> str:
    """The traceback, from the script's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != SCRIPT:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def main() -> None:
    channel = Channel()
    job = channel.receive()
    scope = {"__name__": "__main__", "tools": Tools(channel, job["tools"]), "ToolError": ToolError}
    sys.argv = [SCRIPT]
    try:
        os.chdir(job["cwd"])
        value = evaluate(job["code"], scope)
    except Exception as error:
        channel.send({"raised": format_traceback(error)})
    else:
        if value is not None:
            channel.send({"value": to_json(value, to_serializable)})


if __name__ == "__main__":
    main()
