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
    one_of,
    sample,
    shortcut,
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
    columns = ("runs", "uses", "definition")
    plain = ", ".join(f"t.{name}" for name in columns)
    signed = ", ".join(f"r.sign * t.{name}" for name in columns)
    joined = "SELECT r.name AS agent, t.tool, %s FROM %s r CROSS JOIN tool_spend t"
    joined += " WHERE t.run = r.key AND {}"
    hourly = f"SELECT t.agent, t.tool, {plain} FROM tool_hours t WHERE {{}}"
    with reading(location) as db:
        match = every(matching(db, filter))
        if matching(db, filter._replace(agent=None)):
            agents, corrections = shortcut(db, filter, match)
            sums = [
                (Sql(hourly, one_of("t.agent", agents)), "t.hour"),
                (Sql(joined % (signed, "({})"), corrections, every([])), "r.started_at"),
            ]
        else:
            agent = [] if filter.agent is None else [Sql("t.agent = ?", label(filter.agent))]
            sums = [(Sql(hourly, every(agent)), "t.hour")]
        ends = Sql(joined % (plain, "runs"), match)
        found = Sql(
            f"SELECT agent, tool, SUM(runs), {exact_sum('definition')} FROM ({{}}) t"
            " GROUP BY 1, 2 HAVING SUM(uses) = 0",
            in_range(filter, sums, (ends, "r.started_at")),
        ).run(db)
    lines = [UnusedTool(row[0], row[1], rejoin(row[3:])[0], int(row[2])) for row in found]
    return sorted((line for line in lines if line.cost), key=lambda line: -line.cost)


def fixed_chains(location: str, filter: Filter = EVERYTHING) -> list[FixedChain]:
    """Agents whose completed runs all asked for the same tools in the same order."""
    fixed = "COUNT(r.steps) = COUNT(*) AND MIN(r.steps) = MAX(r.steps) AND MIN(r.steps) <> ''"
    with reading(location) as db:
        completed = every([Sql("r.outcome = 'completed'"), *matching(db, filter)])
        # A few runs rule most agents out, and then the rest of theirs need no sorting.
        sql = f"SELECT r.name FROM ({{}}) r WHERE {{}} GROUP BY r.name HAVING NOT ({fixed})"
        varied = Sql(sql, sample(filter), completed)
        found = Sql(
            f"SELECT r.name, MIN(r.steps), COUNT(*), {exact_sum('r.own_cost')} FROM runs r"
            " WHERE r.name NOT IN ({}) AND {} AND {}"
            f" GROUP BY r.name HAVING {fixed} AND COUNT(*) >= ?",
            varied,
            between("r.started_at", filter.since, filter.until),
            completed,
            MIN_CHAIN_RUNS,
        ).run(db)
    lines = [
        FixedChain(agent, tuple(steps.split("\n")), rejoin(halves)[0], runs)
        for agent, steps, runs, *halves in found
    ]
    return sorted(lines, key=lambda line: -line.cost)
