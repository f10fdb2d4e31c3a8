"""What to fix, dearest first."""

from typing import NamedTuple

from agenttrace.core.money import Money, usd_text
from agenttrace.core.wire import Json
from agenttrace.ledger.selection import Filter
from agenttrace.ledger.waste import fixed_chains, unused_tools, wasted

_REMEDIES = {
    "oversized_result": "Later calls carried a large result. Have the tool return less.",
    "cache_break": "A cached prefix was paid for again. Keep the start of the prompt unchanged.",
    "no_caching": "The same prefix was sent again at the full price. Turn prompt caching on.",
    "runaway": "The agent went on without progress. Try --on-runaway nudge or stop.",
    "repetition": "The agent repeated work. See why the first result did not satisfy it.",
    "unused_tool": "Its definition was sent with each call, and it was never used. Remove it.",
    "fixed_chain": "Every run took these steps, so plain code could. This is the runs' whole cost, "
    "the most that could be saved.",
}


class Saving(NamedTuple):
    amount: Money
    kind: str
    agent: str
    subject: str  # the tool, the cause or the steps
    runs: int
    example: str | None = None

    @property
    def remedy(self) -> str:
        return _REMEDIES.get(self.kind, "")

    def to_json(self) -> Json:
        return {
            "savings_usd": usd_text(self.amount),
            "kind": self.kind,
            "agent": self.agent,
            "subject": self.subject,
            "runs": self.runs,
            "example_run": self.example,
            "remedy": self.remedy,
        }


BLANK = Saving(0, "", "", "", 0)


def rank(ledger: str, filter: Filter) -> list[Saving]:
    found = [
        Saving(
            *(waste.wasted, waste.kind, waste.agent),
            ", ".join(part for part in (waste.tool, waste.pattern) if part),
            *(waste.runs, waste.example),
        )
        for waste in wasted(ledger, filter)
    ]
    if not filter.finding:
        for tool in unused_tools(ledger, filter):
            found.append(Saving(tool.cost, "unused_tool", tool.agent, tool.tool, tool.runs))
        for chain in fixed_chains(ledger, filter):
            steps = " > ".join(chain.steps)
            found.append(Saving(chain.cost, "fixed_chain", chain.agent, steps, chain.runs))
    return sorted((saving for saving in found if saving.amount), key=lambda s: -s.amount)
