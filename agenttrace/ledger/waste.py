"""What could be saved: findings' waste, tools that are never called, and runs that never vary."""

from typing import NamedTuple

from agenttrace.core.money import Money
from agenttrace.ledger.database import reading
from agenttrace.ledger.rows import label
from agenttrace.ledger.selection import (
    EVERYTHING,
    Filter,
    Sql,
    between,
    every,
    in_range,
    matching,
)
from agenttrace.ledger.spending import exact_sum, rejoin

MIN_CHAIN_RUNS = 5


class Waste(NamedTuple):
    kind: str
    agent: str
    tool: str | None
    pattern: str | None
    wasted: Money
    runs: int
    example: str  # the id of one of the runs


class UnusedTool(NamedTuple):
    agent: str
    tool: str
    cost: Money  # of sending its definition
    runs: int


class FixedChain(NamedTuple):
    agent: str
    steps: tuple[str, ...]  # tools asked for together are joined by " + "
    cost: Money  # of those runs' own calls
    runs: int


def wasted(location: str, filter: Filter = EVERYTHING) -> list[Waste]:
    """Dollars that findings raised in the range put to waste, most first."""
    with reading(location) as db:
        conditions = [between("f.raised_at", filter.since, filter.until), *matching(db, filter)]
        if filter.finding:
            conditions.append(Sql("f.kind = ?", label(filter.finding)))
        found = Sql(
            "SELECT f.kind, r.name, f.tool, f.pattern, COUNT(DISTINCT f.run), MAX(r.id),"
            f" {exact_sum('f.wasted')} FROM findings f CROSS JOIN runs r"
            " WHERE r.key = f.run AND f.wasted > 0 AND {} GROUP BY 1, 2, 3, 4",
            every(conditions),
        ).run(db)
    lines = [Waste._make((*row[:4], *rejoin(row[6:]), *row[4:6])) for row in found]
    return sorted(lines, key=lambda line: -line.wasted)


def unused_tools(location: str, filter: Filter = EVERYTHING) -> list[UnusedTool]:
    """Tools that an agent paid to describe, and called in none of the runs; dearest first."""
    columns = "t.tool, t.runs, t.uses, t.definition"
    with reading(location) as db:
        source = Sql(
            f"SELECT r.name AS agent, {columns} FROM runs r CROSS JOIN tool_spend t"
            " WHERE t.run = r.key AND {}",
            every(matching(db, filter)),
        )
        if matching(db, filter._replace(agent=None)):
            source = Sql("{} AND {}", source, between("r.started_at", filter.since, filter.until))
        else:
            agent = [] if filter.agent is None else [Sql("agent = ?", label(filter.agent))]
            sums = Sql(f"SELECT agent, {columns} FROM tool_hours t WHERE {{}}", every(agent))
            source = in_range(filter, sums, "t.hour", source, "r.started_at")
        found = Sql(
            f"SELECT agent, tool, SUM(runs), {exact_sum('definition')} FROM ({{}}) t"
            " GROUP BY 1, 2 HAVING SUM(uses) = 0 AND MAX(definition) > 0",
            source,
        ).run(db)
    lines = [UnusedTool(row[0], row[1], rejoin(row[3:])[0], int(row[2])) for row in found]
    return sorted(lines, key=lambda line: -line.cost)


def fixed_chains(location: str, filter: Filter = EVERYTHING) -> list[FixedChain]:
    """Agents whose completed runs all asked for the same tools in the same order."""
    with reading(location) as db:
        conditions = [between("r.started_at", filter.since, filter.until), *matching(db, filter)]
        found = Sql(
            f"SELECT r.name, MIN(r.steps), COUNT(*), {exact_sum('r.own_cost')} FROM runs r"
            " WHERE r.outcome = 'completed' AND {} GROUP BY r.name"
            " HAVING MIN(r.steps) = MAX(r.steps) AND MIN(r.steps) <> ''"
            " AND COUNT(r.steps) = COUNT(*) AND COUNT(*) >= ?",
            every(conditions),
            MIN_CHAIN_RUNS,
        ).run(db)
    lines = [
        FixedChain(agent, tuple(steps.split("\n")), rejoin(halves)[0], runs)
        for agent, steps, runs, *halves in found
    ]
    return sorted(lines, key=lambda line: -line.cost)
