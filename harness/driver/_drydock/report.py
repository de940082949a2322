"""Turns whatever an agent returned, raised or assigned into a valid `finish`."""

from __future__ import annotations

import asyncio
import importlib
import json
import math
import os
import sys
import traceback
from contextlib import suppress
from typing import Any

from .bridge import Json
from .records import AgentContext

DRIVER_DIR = os.path.dirname(os.path.dirname(__file__)) + os.sep
SUBMISSION_DIR = os.path.join(os.getcwd(), "")
INTERNAL_PATHS = (DRIVER_DIR, "<frozen ", *asyncio.__path__, *importlib.__path__)
MAX_SUMMARY_CHARS = 64 << 10
MAX_CAUSE_CHARS = 500
MAX_METADATA_CHARS = 1 << 20


def success(returned: object) -> Json:
    """The ending of an agent whose `run` returned."""
    summary = None if returned is None else str(returned)[:MAX_SUMMARY_CHARS]
    return {"ending": "finished", "summary": summary}


def failure(ending: str, error: BaseException) -> Json:
    """Logs the traceback without the driver's own frames, and returns a one-line summary."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(INTERNAL_PATHS):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    with suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as log:
        log.writelines(lines)
    return {"ending": ending, "summary": _summarize(error)}


def usage(context: AgentContext) -> Json:
    """The agent's own usage figures. A value that is not a number, or is negative, is left out."""
    fields: Json = {"cost_usd": _number(context.cost_usd), "metadata": _metadata(context.metadata)}
    for name, value in (
        ("input_tokens", context.n_input_tokens),
        ("cached_tokens", context.n_cache_tokens),
        ("output_tokens", context.n_output_tokens),
    ):
        amount = _number(value)
        fields[name] = None if amount is None else int(amount)
    return fields


def _summarize(error: BaseException) -> str:
    """The error and its last location in the submission: `KeyError: 'model' (agent.py:12)`."""
    frames = traceback.extract_tb(error.__traceback__)
    locations = [(each.filename, each.lineno) for each in frames if _in_submission(each.filename)]
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, SyntaxError) and error.filename and _in_submission(error.filename):
        message = str(error.msg)
        locations.append((error.filename, error.lineno))

    message = " ".join(message.split())
    if len(message) > MAX_CAUSE_CHARS:
        # A failed command's error starts with the command, and ends with the cause.
        start = MAX_CAUSE_CHARS // 5
        message = f"{message[:start]} ... {message[start + 5 - MAX_CAUSE_CHARS :]}"
    cause = f"{type(error).__name__}: {message}" if message else type(error).__name__
    if not locations:
        return cause
    file, line = locations[-1]
    return f"{cause} ({file.removeprefix(SUBMISSION_DIR)}:{line})"


def _in_submission(file: str) -> bool:
    is_library = file.startswith(DRIVER_DIR) or f"{os.sep}site-packages{os.sep}" in file
    return file.startswith(SUBMISSION_DIR) and not is_library


def _number(value: Any) -> float | None:
    try:
        amount = float(value)
    except Exception:
        return None
    return amount if 0 <= amount < 2**63 else None


def _metadata(metadata: object) -> Any:
    if metadata is None:
        return None
    try:
        if not isinstance(metadata, dict):
            raise TypeError("it is not a dict")
        converted = _to_json_types(metadata, depth=32)
        if len(json.dumps(converted)) > MAX_METADATA_CHARS:
            raise ValueError("it is over 1 MiB")
    except Exception as error:
        print(f"context.metadata was left out: {error}", file=sys.__stderr__)
        return None
    return converted


def _to_json_types(value: object, depth: int) -> object:
    """Converts `value` to types that JSON can hold. Unknown types become strings."""
    if depth == 0:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict):
        return {str(key): _to_json_types(item, depth - 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_to_json_types(item, depth - 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value)
