"""The ledger's present state. None of this takes longer as runs pile up."""

from typing import Literal, NamedTuple

from agenttrace.core.measures import Series, parse_series
from agenttrace.core.money import Money, usd_text
from agenttrace.core.shared import Account, SharedBudget
from agenttrace.core.wire import Json
from agenttrace.ledger.database import Database, reading
from agenttrace.ledger.liveness import ALIVE
from agenttrace.ledger.spending import exact_sum, rejoin
from agenttrace.ledger.spool import spool_bytes

_PERIODS: tuple[Literal["hour", "day", "month"], ...] = ("hour", "day", "month")
_COMMAND_SECONDS = 3600  # how long a command's budget is listed after its last call


class Allowance(NamedTuple):
    account: Account  # with the limit that was last asked for
    spent: Money
    estimated: Money  # the part of `spent` that is an estimate
    reserved: Money  # for calls in flight

    @property
    def left(self) -> Money:
        return max(0, self.account.limit - self.spent - self.reserved)

    def to_json(self) -> Json:
        per, period, by, holder, limit = self.account
        names = ("limit", "spent", "estimated", "reserved", "left")
        amounts = zip(names, (limit, *self[1:], self.left), strict=True)
        dollars = {f"{name}_usd": usd_text(amount) for name, amount in amounts}
        return {"per": per, "period": period, "by": by or None, "holder": holder or None, **dollars}


class Counter(NamedTuple):
    value: int
    created_at: float


class Status(NamedTuple):
    exists: bool
    running: dict[str, int]  # by agent, child runs included
    written_at: float | None  # when a call, tool, finding or end was last counted
    spooled_bytes: int  # waiting on this machine


def budgets(location: str, past: bool = False) -> list[Allowance]:
    """The shared budgets of the present hour, day and month, or of all time; most used first."""
    with reading(location) as db:
        now = db.now()
        current = [SharedBudget(usd=0, per=per).account({}, now).period for per in _PERIODS]
        recent = "period IN (?, ?, ?) OR (per = 'command' AND used_at > ?)"
        where, params = ("TRUE", []) if past else (recent, [*current, now - _COMMAND_SECONDS])
        sql = "SELECT key, per, period, tag, holder, cap, spent, estimated FROM accounts"
        accounts = db.rows(f"{sql} WHERE {where}", params)
        lapsed, reserved = _held(db, "<=", now), _held(db, ">", now)
    found = [
        Allowance(
            Account(per, period, tag, holder, int(cap)),
            int(spent) + lapsed.get(key, 0),
            int(estimated) + lapsed.get(key, 0),
            reserved.get(key, 0),
        )
        for key, per, period, tag, holder, cap, spent, estimated in accounts
    ]
    return sorted(found, key=lambda a: (-a.spent / max(a.account.limit, 1), a.account))


def _held(db: Database, sign: str, now: float) -> dict[str, Money]:
    sql = f"SELECT account, {exact_sum('amount')} FROM holds WHERE state = 'held'"
    found = db.rows(f"{sql} AND alive_until {sign} ? GROUP BY account", [now])
    return {key: rejoin(halves)[0] for key, *halves in found}


def counters(location: str) -> dict[Series, Counter]:
    """Every counter and histogram bucket since the ledger began, whatever has been pruned."""
    with reading(location) as db:
        found = db.rows("SELECT series, created_at, high, low FROM counters")
    return {parse_series(key): Counter(rejoin(halves)[0], at) for key, at, *halves in found}


def status(location: str) -> Status:
    with reading(location) as db:
        live = f"outcome = 'running' AND recorded = 1 AND {ALIVE}"
        running = db.rows(f"SELECT name, COUNT(*) FROM runs WHERE {live} GROUP BY name", [db.now()])
        written_at = db.rows("SELECT MAX(updated_at) FROM counters")[0][0]
        return Status(not db.missing, dict(running), written_at, spool_bytes(location))


def names(location: str) -> dict[str, list[str]]:
    """What there is to filter by, under "agents", "models" and "tags" (their names)."""
    with reading(location) as db:
        pairs = db.rows("SELECT DISTINCT agent, model FROM hourly WHERE tag = ''")
        tags = db.rows("SELECT DISTINCT tag FROM hourly WHERE tag <> ''")
    return {
        "agents": sorted({agent for agent, _ in pairs}),
        "models": sorted({model for _, model in pairs}),
        "tags": sorted(tag for (tag,) in tags),
    }
