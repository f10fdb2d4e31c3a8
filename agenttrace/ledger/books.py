"""The accounts of shared budgets, as one transaction sees and changes them.

A reservation is a hold with a lease, which its process renews. A hold whose lease has run out
is charged in full as an estimate, so its room is never given to another call; if its process
was only slow, the true cost replaces the estimate later.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from agenttrace.core.money import Money
from agenttrace.core.shared import Account, Grant
from agenttrace.ledger.batch import overwrite
from agenttrace.ledger.database import Database
from agenttrace.ledger.rows import dump, label, short

Keyed: TypeAlias = dict[str, Account]

LEASE_SECONDS = 10.0
MAX_HOLD = 2**62  # $4.6 million
_OVERWRITE_ACCOUNT = overwrite("key", ["cap", "spent", "estimated", "told", "used_at"])
_OVERWRITE_HOLD = overwrite("account, id", ["state", "amount", "ticket", "alive_until"])


class Hold(NamedTuple):
    state: Literal["waiting", "held", "charged"]
    amount: Money
    ticket: int  # its place in line
    alive_until: float


@dataclass
class Book:
    account: Account
    spent: Money = 0
    estimated: Money = 0
    told: str = ""
    holds: dict[str, Hold] = field(default_factory=dict)

    def charge(self, amount: Money, estimated: bool) -> None:
        self.spent += amount
        self.estimated += amount if estimated else 0

    def ahead_of(self, id: str) -> Money:
        """What others hold, and what those before `id` in line will."""
        mine = self.holds.get(id)
        ticket = mine.ticket if mine else float("inf")
        return sum(
            hold.amount
            for other, hold in self.holds.items()
            if other != id
            and (hold.state == "held" or (hold.state == "waiting" and hold.ticket < ticket))
        )

    def tell(self, news: str, limit: Money) -> bool:
        """True the first time only."""
        word = f"{news}:{limit}"
        fresh = word not in self.told.split()
        self.told += f" {word}" if fresh else ""
        return fresh


def account_key(account: Account) -> str:
    return short(dump(account[:4]))


class Books:
    def __init__(self, db: Database, accounts: Keyed, own: Mapping[str, Keyed]) -> None:
        """Load the accounts, with their live holds and any of our `own` that were charged."""
        self._db, self._now = db, db.now()
        self._books = {key: Book(account) for key, account in accounts.items()}
        self._changed: set[tuple[str, str]] = set()
        sql = "SELECT key, cap, spent, estimated, told FROM accounts WHERE key IN (...)"
        for key, cap, spent, estimated, told in db.among(sql, accounts):
            account = accounts[key]._replace(limit=int(cap))
            self._books[key] = Book(account, int(spent), int(estimated), told)
        holds = db.among(
            "SELECT * FROM holds WHERE state <> 'charged' AND account IN (...)", accounts
        )
        live = {row[:2] for row in holds}
        for id, keys in own.items():
            lapsed = [key for key in keys if (key, id) not in live]
            holds += db.among("SELECT * FROM holds WHERE id = ? AND account IN (...)", lapsed, [id])
        for key, id, *columns in holds:
            self._books[key].holds[id] = hold = Hold(*columns)
            if hold.state != "charged" and hold.alive_until <= self._now:
                self._put(key, id, hold._replace(state="charged") if hold.state == "held" else None)

    def decide(self, id: str, accounts: Keyed, most: Money, least: Money) -> Grant:
        """The answer, changing nothing. For "wait", its amount is what the call waits for."""
        left = {key: account.limit - self._books[key].spent for key, account in accounts.items()}
        tightest = min(left, key=left.__getitem__)
        amount = max(0, min(most, left[tightest], MAX_HOLD))
        where = accounts[tightest], self._books[tightest].spent, False
        if amount < least:
            return Grant("refused", 0, *where)
        if amount and any(amount + self._books[k].ahead_of(id) > left[k] for k in accounts):
            return Grant("wait", amount, *where)
        return Grant("granted", amount, *where)

    def reserve(self, id: str, accounts: Keyed, most: Money, least: Money) -> Grant:
        books = {key: self._books[key] for key in accounts}
        holds = [book.holds[id] for book in books.values() if id in book.holds]
        others = (hold.ticket for book in books.values() for hold in book.holds.values())
        ticket = holds[0].ticket if holds else max(others, default=0) + 1
        for key, book in books.items():
            book.account = accounts[key]
            if holds:  # an earlier answer may have been lost, and even charged since
                self._put(key, id, Hold("waiting", 0, ticket, 0))
        grant = self.decide(id, accounts, most, least)
        state: Literal["held", "waiting"] = "held" if grant.state == "granted" else "waiting"
        hold = Hold(state, grant.amount, ticket, self._now + LEASE_SECONDS)
        for key in accounts:
            self._put(key, id, None if grant.state == "refused" else hold)
        book = books[account_key(grant.account)]
        if grant.state == "refused":
            return grant._replace(news=book.tell("refused", grant.account.limit))
        if grant.state == "wait":
            return grant._replace(amount=0)
        for book in books.values():
            limit = book.account.limit
            if limit and book.spent * 5 >= limit * 4 and book.tell("warned", limit):
                return Grant("granted", grant.amount, book.account, book.spent, True)
        return grant

    def settle(self, id: str, keys: Collection[str], cost: Money, estimated: bool) -> None:
        """Only what has a hold is charged, so that a settlement is safe to repeat."""
        for key in keys:
            if id in self._books[key].holds:
                self._put(key, id, None)
                self._books[key].charge(cost, estimated)

    def renew(self, id: str, keys: Collection[str]) -> None:
        for key in keys:
            if hold := self._books[key].holds.get(id):
                state = "held" if hold.state == "charged" else hold.state
                self._put(key, id, Hold(state, *hold[1:3], self._now + LEASE_SECONDS))

    def force(self, id: str, keys: Collection[str], amount: Money) -> None:
        """Make a hold for a call that went ahead without one."""
        for key in keys:
            self._put(key, id, Hold("held", min(amount, MAX_HOLD), 0, self._now + LEASE_SECONDS))

    def save(self) -> None:
        accounts = [
            (
                key,
                *map(label, book.account[:4]),
                *map(str, (book.account.limit, book.spent, book.estimated)),
                book.told,
                self._now,
            )
            for key, book in self._books.items()
        ]
        self._db.insert("accounts", accounts, _OVERWRITE_ACCOUNT)
        kept, gone = [], {key: list[str]() for key in self._books}
        for key, id in self._changed:
            if hold := self._books[key].holds.get(id):
                kept.append((key, id, *hold))
            else:
                gone[key].append(id)
        self._db.insert("holds", kept, _OVERWRITE_HOLD)
        for key, ids in gone.items():
            self._db.among("DELETE FROM holds WHERE account = ? AND id IN (...)", ids, [key])

    def _put(self, key: str, id: str, hold: Hold | None) -> None:
        book = self._books[key]
        before = book.holds.pop(id, None)
        if before and before.state == "charged":
            book.charge(-before.amount, estimated=True)
        if hold and hold.state == "charged":
            book.charge(hold.amount, estimated=True)
        if hold:
            book.holds[id] = hold
        self._changed.add((key, id))
