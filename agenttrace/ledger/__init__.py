"""The bill, on SQLite or PostgreSQL. `Ledger` writes it; `agenttrace.ledger.queries` reads it."""

from agenttrace.ledger.location import LedgerError, printable, resolve
from agenttrace.ledger.writer import Ledger

__all__ = ["Ledger", "LedgerError", "printable", "resolve"]
