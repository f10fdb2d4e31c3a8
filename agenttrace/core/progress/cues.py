"""What the wording of a result says. Takes lower-case bytes; patterns compile on first use."""

import re
from functools import cache

from .sketch import words

_EDGE = 160  # a result states its outcome at the start or the end

_FAILURE_WORDS = frozenset(
    b"error errors exception traceback fail failed fails failure failures failing fatal invalid "
    b"denied refused rejected forbidden unauthorized unable cannot unknown unavailable".split()
)
_NEGATIONS = frozenset(b"no not nothing none".split())
_SUCCESS_WORDS = frozenset(
    b"ok success successful successfully succeeded done created updated saved sent added deleted "
    b"removed written wrote stored queued accepted recorded applied completed passed".split()
)

_NO_FAILURE = (
    rb"\b(?:no|0|zero|without) (?:\w+ )?(?:error|fail|issue|problem|warning|violation)\w*"
    rb"|(?:error|fail)\w*[\"']?[:=] ?(?:null|none|false|0\b|\[\]|\"\"|'')"
)
_FAILURE = rb"[a-z](?:error|exception):|not found|no such|timed out|not (?:allowed|permitted)"
_NOTHING = (
    rb"^\W*(?:\[\]|\(\))\W*$|^\W*nothing\b|\b(?:no|0) (?:\w+ )?(?:result|match|hit|row|record|item)"
    rb"|\bno [\w ]{1,30} found|\bno more\b"
    rb"|(?:result|item|data|row|hit|match|record|entrie)e?s?[\"']?[:=] ?\[\]"
)
_TIMES = (
    rb"\d(?:\d{3}-\d\d-\d\d[t ]\d)?\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"  # clock times
    rb"|1\d{9}(?:\d{3})?(?:\.\d+)?\b"  # Unix times
    rb"|\d[\d.]* ?(?:[mnu]?s|secs?|seconds?|[a-z]*/s)\b"  # durations and rates
)
_IDS = (
    rb"\b(?:[0-9a-f-]{32,36}|0x[0-9a-f]+|0\d{3,}|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{6,})\b"
    rb"|(?:id|time|timestamp|elapsed|duration|_ms|_at|\bts|attempt|nonce)\b[\"':= ]+[\w.-]*\d[\w.-]*"
    rb"|\b[a-z]+[_-][a-z]*\d\w*|#\d+|\bcreated [a-z]+ \d+|^[a-z]+ \d+ created"
)
_SLEEP = rb"(?:sleep|wait)\W+(?:seconds\W+)?(\d{1,6})"

_compiled = cache(re.compile)


def tone(text: bytes) -> str:
    """One of `failure`, `nothing`, `success` or `plain`."""
    short = len(text) <= 2 * _EDGE
    edges = text if short else text[:_EDGE] + b"\n" + text[-_EDGE:]
    said = set(words(edges))
    if not _FAILURE_WORDS.isdisjoint(said):
        rest = _compiled(_NO_FAILURE).sub(b" ok ", edges)
        said = set(words(rest))
        if not _FAILURE_WORDS.isdisjoint(said):
            return "failure"
    if _compiled(_FAILURE).search(edges):
        return "failure"
    if short and _compiled(_NOTHING).search(edges):
        return "nothing"
    return "plain" if _SUCCESS_WORDS.isdisjoint(said) else "success"


def without_times(text: bytes) -> bytes:
    return _compiled(_TIMES).sub(b"", text)


def without_noise(text: bytes) -> bytes:
    """The text less what differs on every call anyway: times and ids."""
    return without_times(_compiled(_IDS).sub(b"", text))


def seconds_slept(call: str) -> int:
    found = _compiled(_SLEEP).search(call.encode("utf-8", "replace"))
    return int(found[1]) if found else 0
