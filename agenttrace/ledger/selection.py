"""Which runs and which spend a report covers, as SQL."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from agenttrace.ledger.database import Database, Row
from agenttrace.ledger.liveness import ALIVE
from agenttrace.ledger.rows import hour_of, label

_FOREVER = 10**12
_SAMPLE_RUNS = 1000


class Filter(NamedTuple):
    """All that is given must hold. A child run is judged by its own name, tags and outcome."""

    since: float | None = None  # seconds since the epoch, included
    until: float | None = None  # excluded
    agent: str | None = None  # a run's name
    model: str | None = None
    outcome: str | None = None
    tags: Mapping[str, str] = {}
    finding: str | None = None  # a kind
    command: str | None = None  # the id of an `agenttrace run`


EVERYTHING = Filter()


class Sql:
    """A piece of a statement. Each "{}" takes the next piece, and each "?" the next value."""

    def __init__(self, template: str, *parts: Any) -> None:
        self.text, self.params = "", list[Any]()
        remaining = iter(parts)
        for number, chunk in enumerate(template.split("{}")):
            if number:
                piece = next(remaining)
                self.text += piece.text
                self.params += piece.params
            self.text += chunk
            self.params += [next(remaining) for _ in range(chunk.count("?"))]

    def run(self, db: Database) -> list[Row]:
        return db.rows(self.text, self.params)

    def stream(self, db: Database) -> Iterable[Row]:
        return db.stream(self.text, self.params)


Dated: TypeAlias = tuple[Sql, str]  # a statement that ends in a WHERE clause, and its time column


def every(conditions: Sequence[Sql]) -> Sql:
    return Sql(" AND ".join(["{}"] * len(conditions)) or "TRUE", *conditions)


def one_of(column: str, values: Sequence[Any]) -> Sql:
    marks = ", ".join("?" * len(values))
    return Sql(f"{column} IN ({marks})", *values) if values else Sql("FALSE")


def between(column: str, since: float | None, until: float | None) -> Sql:
    bounds = ((">=", since), ("<", until))
    return every([Sql(f"{column} {sign} ?", at) for sign, at in bounds if at is not None])


def matching(db: Database, filter: Filter) -> list[Sql]:
    """The conditions on the run `r`, but for time."""
    found = []
    if filter.agent is not None:
        found.append(Sql("r.name = ?", label(filter.agent)))
    if filter.command is not None:
        found.append(Sql("r.command <> '' AND r.command = ?", label(filter.command)))
    if filter.outcome == "running":
        found.append(Sql(f"r.outcome = 'running' AND {ALIVE}", db.now()))
    elif filter.outcome == "interrupted":
        dead = f"r.outcome = 'running' AND NOT {ALIVE}"
        found.append(Sql(f"(r.outcome = 'interrupted' OR {dead})", db.now()))
    elif filter.outcome is not None:
        found.append(Sql("r.outcome = ?", label(filter.outcome)))
    if filter.model is not None:
        callers = "r.name IN (SELECT DISTINCT agent FROM hourly WHERE tag = '' AND model = ?)"
        found.append(Sql(callers, label(filter.model)))  # spares other agents' runs the next test
        found.append(_has("spend", "model = ?", filter.model))
    if filter.finding is not None and db.postgres:
        found.append(_has("findings", "kind = ?", filter.finding))
    elif filter.finding is not None:  # most runs have none, and SQLite must be told to skip those
        found.append(
            Sql("r.key IN (SELECT run FROM findings WHERE kind = ?)", label(filter.finding))
        )
    return found + [_has("tags", "name = ? AND x.value = ?", *tag) for tag in filter.tags.items()]


def _has(table: str, condition: str, *values: str) -> Sql:
    sql = f"EXISTS (SELECT 1 FROM {table} x WHERE x.run = r.key AND x.{condition})"
    return Sql(sql, *map(label, values))


def sample(filter: Filter) -> Sql:
    """The newest runs of the range. They may choose how an answer is found, but not change it."""
    sql = f"SELECT * FROM runs WHERE {{}} ORDER BY started_at DESC LIMIT {_SAMPLE_RUNS}"
    return Sql(sql, between("started_at", filter.since, filter.until))


def shortcut(db: Database, filter: Filter, match: Sql) -> tuple[list[str], Sql]:
    """The runs that match, as all the runs of some agents, and a table of corrections.

    An agent most of whose runs match is quicker to total from its hourly sums, less the runs that
    do not. Those have a `sign` of -1 in the table, and the other agents' matching runs have 1.
    """
    sql = "SELECT name FROM ({}) r GROUP BY name HAVING SUM(CASE WHEN {} THEN 1 ELSE -1 END) > 0"
    agents = [name for (name,) in Sql(sql, sample(filter), match).run(db)]
    whole = one_of("r.name", agents)
    return agents, Sql(
        "SELECT r.*, CASE WHEN {} THEN -1 ELSE 1 END AS sign FROM runs r WHERE {}",
        whole,
        Sql("({}) <> ({})", whole, match) if agents else match,
    )


def in_range(filter: Filter, sums: Sequence[Dated], exact: Dated) -> Sql:
    """Whole hours from `sums`, and the odd minutes at each end from the rows behind them."""
    since, until = filter.since, filter.until
    first = 0 if since is None else math.ceil(since / 3600) * 3600
    last = _FOREVER if until is None else hour_of(until)
    if first >= last:
        return _within(exact, since, until)
    # A bound that leaves nothing out would still send the search through an index.
    bounds = None if since is None else first, None if until is None else last
    pieces = [_within(each, *bounds) for each in sums]
    for start, end in ((since, first), (last, until)):
        if start is not None and end is not None and start < end:
            pieces.append(_within(exact, start, end))
    return Sql(" UNION ALL ".join(["{}"] * len(pieces)), *pieces)


def _within(dated: Dated, since: float | None, until: float | None) -> Sql:
    statement, column = dated
    return Sql("{} AND {}", statement, between(column, since, until))
