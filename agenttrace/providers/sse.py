"""Server-sent events, buffered and decoded in batches: one JSON call for hundreds of events."""

import re
from abc import ABC, abstractmethod
from typing import Any

from jiter import from_json

from agenttrace.core.wire import Json
from agenttrace.providers.reading import decode

MAX_EVENT_BYTES = 32 * 2**20  # a larger event is skipped
DONE = ["DONE"]  # how OpenAI's closing `[DONE]`, which is not JSON, is decoded

_BATCH_BYTES = 256 * 2**10
_OVERLAP = 16  # more than a marker's length, so that one split across chunks is found
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_DATA = re.compile(rb"\ndata:(.*)")
_RUN = re.compile(rb"\0(.*)")
_MAX_HEADS = 8
_FEW_EVENTS_BYTES = 2048


class EventReader(ABC):
    """The part of a `StreamReader` that all formats share.

    An error event may be noticed only by `body`; the server closes the stream after one.
    """

    # Bytes that the last event always holds. They prompt a decode, so others may hold them too.
    marker: bytes

    def __init__(self) -> None:
        self.done = False
        self._buffer = bytearray()
        self._due = False

    def feed(self, chunk: bytes) -> bool:
        buffer = self._buffer
        buffer += chunk
        fresh = -_OVERLAP - len(chunk)
        if buffer.find(self.marker, fresh) >= 0 or self._due or len(buffer) > _BATCH_BYTES:
            # Once a decode is due, the older bytes are known to hold no event's end.
            self._drain(fresh if self._due else 0)
        return self.done

    def body(self) -> Json:
        self._drain(0)
        # A last event may lack its blank line. One that was cut off does not decode, and stays.
        if self._buffer and (events := _events(bytes(self._buffer))):
            self.take(events)
            self._buffer.clear()
        return self.assemble()

    @abstractmethod
    def shorten(self, batch: bytes) -> bytes:
        """Fewer events that assemble to the same reply, where the layout is a familiar one."""

    @abstractmethod
    def take(self, events: list[Any]) -> None:
        """Apply decoded events, and set `done` at the last."""

    @abstractmethod
    def assemble(self) -> Json: ...

    def _drain(self, start: int) -> None:
        """Decode the whole events, if one ends after `start`."""
        buffer = self._buffer
        blanks = _BLANK_LINES if buffer.find(b"\r", start) >= 0 else _BLANK_LINES[:1]
        ends = [at + len(blank) for blank in blanks if (at := buffer.rfind(blank, start)) >= 0]
        if not ends:
            self._due = True
            if len(buffer) > MAX_EVENT_BYTES:
                del buffer[:-_OVERLAP]
            return
        batch = bytes(memoryview(buffer)[: max(ends)])
        del buffer[: len(batch)]
        self._due = self.marker in buffer
        self.take(_events(self.shorten(batch) if len(batch) > _FEW_EVENTS_BYTES else batch))


def merge_deltas(batch: bytes, head: re.Pattern[bytes], tail: re.Pattern[bytes]) -> bytes:
    """Join consecutive events that differ only in one string, without decoding them.

    `head` matches from the blank line before such an event to the string's opening quote, and
    `tail` from its closing quote to the NUL that stands in for the next event's head.
    """

    def merge(run: re.Match[bytes]) -> bytes:
        *pieces, last = tail.split(run[1])
        text = b"".join(pieces)
        # Anything else that the events held would have left a bare quote in it.
        return b"\0" + text + last if isinstance(decode(b'"%b"' % text), str) else run[0]

    if b"\0" in batch:
        return batch
    finished = []
    for _ in range(_MAX_HEADS):
        if not (found := head.search(batch)):
            break
        batch = _RUN.sub(merge, batch.replace(found[0], b"\0"))
        end = batch.find(b"\n", batch.rfind(b"\0"))
        finished.append(batch[:end].replace(b"\0", found[0]))
        batch = batch[end:]
    return b"".join([*finished, batch])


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
