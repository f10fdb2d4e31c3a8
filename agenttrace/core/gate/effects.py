"""Admission is a generator that yields whatever takes time or I/O, for its driver to do.

So one piece of logic serves threads and event loops alike. Waiting calls poll, which lets a stop,
a cancellation, a timeout and another process's settlement all end a wait in the same way.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

from agenttrace.core.history import Entry
from agenttrace.core.money import Money
from agenttrace.core.shared import Account
from agenttrace.core.wire import Json


class Sleep(NamedTuple):
    seconds: float


class Count(NamedTuple):
    """Asks for a tight bound on the prompt's tokens, or None if there is no way to tell."""

    body: Json
    reported: int
    unreported: Sequence[Entry]
    loose: int


class Reserve(NamedTuple):
    """Asks for the shared store's `Grant`, or for the `ConnectionError` that it raised."""

    id: str
    accounts: Sequence[Account]
    most: Money
    least: Money


Effect: TypeAlias = Sleep | Count | Reserve
Admission: TypeAlias = Generator[Effect, Any, None]
