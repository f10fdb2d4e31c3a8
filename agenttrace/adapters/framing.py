"""Cuts server-sent events at their boundaries, for those who pass them on with changes."""

from agenttrace.providers.sse import MAX_EVENT_BYTES

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")


def whole_events(rest: bytearray, chunk: bytes) -> bytes:
    """The events that `chunk` completes. What is left over waits in `rest`."""
    if not rest and chunk.endswith(_BLANK_LINES):
        return chunk
    rest += chunk
    fresh = -len(chunk) - 2
    ends = [at + len(blank) for blank in _BLANK_LINES if (at := rest.rfind(blank, fresh)) >= 0]
    events = bytes(rest[: max(ends, default=len(rest) if len(rest) > MAX_EVENT_BYTES else 0)])
    del rest[: len(events)]
    return events


def cut_out(events: bytes, at: int) -> tuple[bytes, bytes, bytes]:
    """What comes before the event that holds position `at`, that event, and what follows."""
    starts = [i + len(blank) for blank in _BLANK_LINES if (i := events.rfind(blank, 0, at)) >= 0]
    ends = [i + len(blank) for blank in _BLANK_LINES if (i := events.find(blank, at)) >= 0]
    start, end = max(starts, default=0), min(ends, default=len(events))
    return events[:start], events[start:end], events[end:]
