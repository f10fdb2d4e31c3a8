"""Tolerant access to JSON: a value of the wrong type reads as an empty one of the right type."""

import json
from collections.abc import Container
from typing import Any

from agenttrace.core.wire import Json, Part

# Set on the body of a stream that stopped before its final usage.
UNFINISHED = "agenttrace_unfinished"

# The searches to expect of a request that allows them and sets no limit.
USUAL_SEARCHES = 10

_MAX_COUNT = 10**12


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def dicts(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_count(value: Any) -> int | None:
    """A count, also when a server writes it as `12.0` or `"12"`; None when it is not one."""
    if type(value) is int:
        return value if 0 <= value <= _MAX_COUNT else None
    if value is None or not isinstance(value, float | str):
        return None
    try:
        return as_count(int(value))
    except (ValueError, OverflowError):
        return None


def decode(text: str | bytes, default: Any = None) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return default


def encode(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def flatten(block: Json, skip: Container[str]) -> str:
    """A block's keys and values as text, whatever their order, without nulls and empty lists."""
    words: list[str] = []
    stack: list[tuple[str, Any]] = [("", block)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, dict):
            names = sorted(value, reverse=True)
            stack += [(name, value[name]) for name in names if name not in skip]
        elif isinstance(value, list):
            stack += [(key, item) for item in reversed(value)]
        elif value is not None:
            words += (key, str(value))
    return " ".join(words)


def tool_result(tool_id: str, content: tuple[Part, ...], failed: bool = False) -> Part:
    text = "\n".join([part.text for part in content if part.text])
    media = tuple([item for part in content for item in part.media])
    return Part("tool_result", text, tool_id, "", None, failed, media)


def error_type(body: Json) -> str:
    """The type of an error reported inside a successful response, never its text."""
    if not body.get("error"):
        return ""
    error = as_dict(body["error"])
    return (as_text(error.get("type")) or as_text(error.get("code")) or "error")[:64]
