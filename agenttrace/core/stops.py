"""The only exceptions that agenttrace raises into an agent."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from agenttrace.core.money import show_usd, usd
from agenttrace.core.records import Limit, Outcome
from agenttrace.core.wire import Json

if TYPE_CHECKING:
    from agenttrace.core.run import Run


class Stop(NamedTuple):
    """Why a run makes no more calls."""

    kind: "type[RunStopped]"
    message: str
    limit: Limit | None = None
    used: float = 0
    allowed: float = 0
    budget: str = ""  # its name, in words


class RunStopped(Exception):
    """The run may make no more model calls. Raised as itself when someone stopped the run.

    `messages` is a valid history that a new run can resume. `reply` is the JSON of a reply that
    the budget cut short, if there was one.
    """

    outcome: ClassVar[Outcome] = "interrupted"

    def __init__(
        self, stop: Stop, run: "Run", messages: Sequence[Any] = (), reply: Json | None = None
    ) -> None:
        super().__init__(stop.message)
        self._stop = stop
        self.run = run
        self.messages = list(messages)
        self.reply = reply

    def __reduce__(self) -> tuple[Any, ...]:
        # Process pools pickle exceptions, and a run stays in its own process.
        return type(self), (self._stop, None, self.messages, self.reply)


class BudgetExceeded(RunStopped):
    """The next call does not fit. `used` and `allowed` are in the unit of `limit`."""

    outcome = "budget_exceeded"

    @property
    def limit(self) -> Limit | None:
        return self._stop.limit

    @property
    def used(self) -> Decimal | float:
        return self._in_unit(self._stop.used)

    @property
    def allowed(self) -> Decimal | float:
        return self._in_unit(self._stop.allowed)

    def _in_unit(self, amount: float) -> Decimal | float:
        return usd(int(amount)) if self.limit in ("usd", "shared") else amount


class RunawayDetected(RunStopped):
    """The agent has stopped making progress."""

    outcome = "runaway"


def figures(limit: Limit, used: float, allowed: float) -> str:
    """Such as "$0.41 of $0.50" or "5 of 5 iterations"."""
    if limit in ("usd", "shared"):
        return f"{show_usd(int(used))} of {show_usd(int(allowed))}"
    unit = "tokens of context" if limit == "context_tokens" else limit
    return f"{round(used, 1):,.10g} of {allowed:,.10g} {unit}"
