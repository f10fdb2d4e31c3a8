"""Reduce content of any size to something small enough to compare and remember."""

from array import array
from itertools import islice
from zlib import crc32

_END = 1024  # characters read at each end of a long text
_WINDOW = 256  # and at each of a few places in between
_WINDOWS = 4
_WHOLE = 16_384  # a fingerprint covers this many characters in full
_MAX_VALUES = 128  # parts of one JSON input that are read
_SLOTS = 8192

_BREAKS = b"\n\r\t,;\"'()[]{}<>|.!?\\"
_TO_PHRASES = bytes.maketrans(_BREAKS, b"\n" * len(_BREAKS))
_PUNCTUATION = _BREAKS + b":=/-_*`#@&+"
_TO_WORDS = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
DIGITS = b"0123456789"


def sample(text: str) -> bytes:
    """The text in lower case; of a long one, both ends and evenly spaced windows."""
    if len(text) > 2 * _END + _WINDOWS * _WINDOW:
        stride = (len(text) - 2 * _END) // _WINDOWS
        starts = range(_END + (stride - _WINDOW) // 2, len(text) - _END - _WINDOW + 1, stride)
        text = "\n".join([text[:_END], *(text[i : i + _WINDOW] for i in starts), text[-_END:]])
    return text.encode("utf-8", "replace").lower()


def fingerprint(text: str) -> int:
    """Equal for equal texts. Valid in this process only, so use it for nothing but equality."""
    if len(text) <= _WHOLE:
        return hash(text)
    return hash((len(text), text[:4096], text[:: len(text) // 2048 | 1], text[-4096:]))


def flatten(value: object) -> str:
    """A JSON value as text of bounded size, whatever the order of its keys."""
    parts: list[str] = []
    pending = [value]
    for item in islice(pending, _MAX_VALUES):
        if isinstance(item, str):
            parts.append(item if len(item) <= _WINDOW else f"{item[:_WINDOW]}{fingerprint(item)}")
        elif isinstance(item, dict):
            keys = sorted(islice(item, _MAX_VALUES), key=str)
            parts += [str(key)[:_WINDOW] for key in keys]
            pending += [item[key] for key in keys]
        elif isinstance(item, list | tuple):
            parts.append(str(len(item)))
            pending += item[:: len(item) // _MAX_VALUES + 1]
        else:
            parts.append(str(item))
    return "\n".join(parts)


def phrases(text: bytes) -> list[bytes]:
    """The stretches between punctuation marks, without spaces."""
    return text.translate(_TO_PHRASES, b" ").split()


def words(text: bytes) -> list[bytes]:
    return text.translate(_TO_WORDS).split()


class Vocabulary:
    """Pieces of text seen lately, as checksums in a fixed table where new ones displace old."""

    __slots__ = ("_table",)

    def __init__(self) -> None:
        self._table = array("H")

    def learn(self, pieces: list[bytes]) -> float:
        """Remember the pieces and return the share of their bytes that was new."""
        if not self._table:
            self._table = array("H", [0]) * _SLOTS
        table, new = self._table, 0
        distinct = dict.fromkeys(pieces)
        for piece in distinct:
            checksum = crc32(piece)
            slot, tag = checksum % _SLOTS, checksum >> 16
            if table[slot] != tag:
                table[slot] = tag
                new += len(piece)
        return new / sum(map(len, distinct)) if new else 0.0


class Tally:
    """How often each fingerprint came up. One that stays away for long is forgotten."""

    __slots__ = ("_new", "_old")
    _GENERATION = 680  # the most that a dict holds before its next resize

    def __init__(self) -> None:
        self._new: dict[int, int] = {}
        self._old: dict[int, int] = {}

    def add(self, *parts: object) -> int:
        """Count one occurrence and return how many came before it."""
        key = hash(parts)
        before = self._new.get(key) or self._old.get(key, 0)
        self._new[key] = before + 1
        if len(self._new) >= self._GENERATION:
            self._old, self._new = self._new, {}
        return before
