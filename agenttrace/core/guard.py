"""A fault of ours is logged once and never reaches the agent."""

import logging
from types import TracebackType

log = logging.getLogger("agenttrace")

_MAX_REMEMBERED = 1000
_said: set[object] = set()

# A list collects every fault as well, so that our own tests can fail on them.
faults: list[Exception] | None = None


def warn_once(key: object, message: str) -> None:
    if key not in _said and len(_said) < _MAX_REMEMBERED:
        _said.add(key)
        log.warning("agenttrace: %s", message)


class Guard:
    """Swallows `Exception` from our own bookkeeping. Holds no state, so make one and reuse it."""

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        self.report(error)
        return True

    def report(self, error: Exception) -> None:
        """For `except` on the hot path, where `try` is free and `with` is not."""
        if faults is not None:
            faults.append(error)
        # An exception's text may hold content, so it is only for debug logs.
        name = type(error).__name__
        warn_once((self._doing, name), f"{name} while {self._doing}; the agent goes on")
        log.debug("agenttrace: fault while %s", self._doing, exc_info=error)
