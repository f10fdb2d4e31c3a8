"""Server-sent events, buffered and decoded in batches: one JSON call for hundreds of events."""

import re
from abc import ABC, abstractmethod
from typing import Any

from jiter import from_json

from agenttrace.core.wire import Json
from agenttrace.providers.reading import decode

MAX_EVENT_BYTES = 32 * 2**20  # a larger event is skipped
DONE = ["DONE"]  # how OpenAI's closing `[DONE]`, which is not JSON, is decoded

_BATCH_BYTES = 64 * 2**10
_OVERLAP = 16  # more than a marker's length, so that one split across chunks is found
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_ERROR = b'"error"'
_DATA = re.compile(rb"\ndata:(.*)")


class EventReader(ABC):
    """The part of a `StreamReader` that all formats share."""

    # Bytes that the last event always holds. They prompt a decode, so others may hold them too.
    marker: bytes

    def __init__(self) -> None:
        self.done = False
        self._buffer = bytearray()
        self._due = False

    def feed(self, chunk: bytes) -> bool:
        buffer = self._buffer
        fresh = buffer[-_OVERLAP:] + chunk
        buffer += chunk
        if self._due or self.marker in fresh or _ERROR in fresh or len(buffer) > _BATCH_BYTES:
            self._drain(fresh)
        return self.done

    def add(self, event: Json) -> None:
        self.take([event])

    def body(self) -> Json:
        # A last event may lack its blank line. One that was cut off does not decode, and stays.
        buffer = self._buffer
        if buffer:
            self._drain(buffer)
        if buffer and (events := _events(bytes(buffer))):
            self.take(events)
            buffer.clear()
        return self.assemble()

    @abstractmethod
    def take(self, events: list[Any]) -> None:
        """Apply decoded events, and set `done` at the last."""

    @abstractmethod
    def assemble(self) -> Json: ...

    def _drain(self, fresh: bytearray) -> None:
        """Decode the whole events. Only `fresh`, the end of the buffer, is searched for one."""
        buffer = self._buffer
        blanks = _BLANK_LINES if b"\r" in fresh else _BLANK_LINES[:1]
        ends = [at + len(blank) for blank in blanks if (at := fresh.rfind(blank)) >= 0]
        if not ends:
            self._due = True
            if len(buffer) > MAX_EVENT_BYTES:
                del buffer[:-_OVERLAP]
            return
        end = len(buffer) - len(fresh) + max(ends)
        batch = bytes(buffer[:end])
        del buffer[:end]
        self._due = self.marker in buffer or _ERROR in buffer
        self.take(_events(batch))


def _events(batch: bytes) -> list[Any]:
    if b"\r" in batch:
        batch = batch.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    batch = b"\n" + batch.removeprefix(b"\xef\xbb\xbf")
    lines = _DATA.findall(batch)
    if lines:
        lines[-1] = _quote_done(lines[-1])
    try:
        events: list[Any] = from_json(b"[%b]" % b",".join(lines))
        if len(events) == len(lines):
            return events
    except ValueError:
        pass
    # Some event spans several lines, or is damaged.
    events = []
    for event in batch.split(b"\n\n"):
        lines = _DATA.findall(b"\n" + event)
        whole = decode(b"\n".join(lines))
        events += [whole] if whole is not None else [decode(_quote_done(line)) for line in lines]
    return [event for event in events if event is not None]


def _quote_done(line: bytes) -> bytes:
    return b'["DONE"]' if line.strip() == b"[DONE]" else line
