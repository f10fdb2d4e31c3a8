"""Budgets that many processes share."""

import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

from agenttrace.core.money import Dollars, Money, parse_usd, usd

_PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m"}


class Account(NamedTuple):
    """One allowance. All but `limit` is its key, so raising a limit keeps what was spent."""

    per: str  # hour, day, month, or "command" for one `agenttrace run`
    period: str  # such as 2027-01, or the command's id
    by: str  # the tag's name, or empty
    holder: str  # the tag's value; empty for the runs that lack it
    limit: Money

    def __str__(self) -> str:
        if self.per == "command":
            return "the command's budget"
        who = f"{self.by}={self.holder}" if self.holder else f"runs without the tag {self.by}"
        return f"the shared budget for {who + ' in ' if self.by else ''}{self.period}"


class SharedBudget:
    """Dollars per UTC hour, day or month across processes, in all or for each value of a tag.

    While the ledger cannot be reached, calls are refused, unless `fail_open` lets them through.
    """

    def __init__(
        self,
        *,
        usd: Dollars,
        per: Literal["hour", "day", "month"],
        by: str | None = None,
        fail_open: bool = False,
    ) -> None:
        if per not in _PERIODS:
            raise ValueError(f'per must be "hour", "day" or "month", not {per!r}')
        if by is not None and not (isinstance(by, str) and by):
            raise ValueError(f"by must be the name of a tag, not {by!r}")
        self.limit = parse_usd(usd)
        self.per = per
        self.by = by
        self.fail_open = fail_open

    @property
    def usd(self) -> Decimal:
        return usd(self.limit)

    def account(self, tags: Mapping[str, str], now: float) -> Account:
        period = time.strftime(_PERIODS[self.per], time.gmtime(now))
        return Account(self.per, period, self.by or "", tags.get(self.by or "", ""), self.limit)

    def __repr__(self) -> str:
        return f"SharedBudget(usd='{self.usd}', per={self.per!r}, by={self.by!r})"


class Grant(NamedTuple):
    state: Literal["granted", "wait", "refused"]
    amount: Money  # what was reserved
    account: Account  # the one with the least left
    spent: Money  # on that account, without reservations
    news: bool  # true once per account and limit for passing 80%, and once for the first refusal
