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

DRIVER = os.path.dirname(os.path.dirname(__file__)) + os.sep
SUBMISSION = os.path.join(os.getcwd(), "")
PLUMBING = (DRIVER, "<frozen ", *asyncio.__path__, *importlib.__path__)
MAX_SUMMARY_CHARS = 64 << 10
MAX_CAUSE_CHARS = 500
MAX_METADATA_CHARS = 1 << 20


def success(returned: object) -> Json:
    """The ending of an agent whose `run` returned."""
    summary = None if returned is None else str(returned)[:MAX_SUMMARY_CHARS]
    return {"ending": "finished", "summary": summary}


def failure(ending: str, error: BaseException) -> Json:
    """Logs the traceback without the driver's own frames, and sums it up in a line."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(PLUMBING):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    with suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as log:
        log.writelines(lines)
    return {"ending": ending, "summary": _cause(error)}


def usage(context: AgentContext) -> Json:
    """The agent's own counts. A value that is no count is left out."""
    fields: Json = {"cost_usd": _amount(context.cost_usd), "metadata": _metadata(context.metadata)}
    for name, value in (
        ("input_tokens", context.n_input_tokens),
        ("cached_tokens", context.n_cache_tokens),
        ("output_tokens", context.n_output_tokens),
    ):
        amount = _amount(value)
        fields[name] = None if amount is None else int(amount)
    return fields


def _cause(error: BaseException) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places = [place for place in places if _submitted(place[0])]
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, SyntaxError) and error.filename and _submitted(error.filename):
        message = str(error.msg)
        places.append((error.filename, error.lineno))

    message = " ".join(message.split())[:MAX_CAUSE_CHARS]
    cause = f"{type(error).__name__}: {message}" if message else type(error).__name__
    if not places:
        return cause
    file, line = places[-1]
    return f"{cause} ({file.removeprefix(SUBMISSION)}:{line})"


def _submitted(file: str) -> bool:
    return (
        file.startswith(SUBMISSION)
        and not file.startswith(DRIVER)
        and f"{os.sep}site-packages{os.sep}" not in file
    )


def _amount(value: Any) -> float | None:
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
        plain = _plain(metadata, depth=32)
        if len(json.dumps(plain)) > MAX_METADATA_CHARS:
            raise ValueError("it is over 1 MiB")
    except Exception as error:
        print(f"context.metadata was left out: {error}", file=sys.__stderr__)
        return None
    return plain


def _plain(value: object, depth: int) -> object:
    """`value` in JSON's types alone."""
    if depth == 0:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict):
        return {str(key): _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value)
