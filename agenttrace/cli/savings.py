"""What to fix, dearest first."""

from collections.abc import Sequence
from typing import NamedTuple

from agenttrace.cli.terminal import Styled, phrases, prose
from agenttrace.core.money import Money, show_usd, usd_text
from agenttrace.core.wire import Json
from agenttrace.ledger import queries
from agenttrace.outputs.wording import counted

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


def rank(ledger: str, filter: queries.Filter) -> list[Saving]:
    found = [
        Saving(
            *(waste.wasted, waste.kind, waste.agent),
            ", ".join(part for part in (waste.tool, waste.pattern) if part),
            *(waste.runs, waste.example),
        )
        for waste in queries.wasted(ledger, filter)
    ]
    if not filter.finding:
        for tool in queries.unused_tools(ledger, filter):
            found.append(Saving(tool.cost, "unused_tool", tool.agent, tool.tool, tool.runs))
        for chain in queries.fixed_chains(ledger, filter):
            steps = " > ".join(chain.steps)
            found.append(Saving(chain.cost, "fixed_chain", chain.agent, steps, chain.runs))
    return sorted((saving for saving in found if saving.amount), key=lambda s: -s.amount)


def draw(savings: Sequence[Saving], room: int | None) -> str:
    size = max(len(show_usd(saving.amount)) for saving in savings)
    lines: list[str] = []
    for saving in savings:
        example = f", such as {saving.example[:8]}" if saving.example else ""
        title = (
            Styled(show_usd(saving.amount).rjust(size), "bold"),
            Styled(saving.kind, "yellow"),
            saving.agent,
            Styled(saving.subject, "cyan"),
            Styled(counted(saving.runs, "run") + example, "dim"),
        )
        lines += filter(
            None, [phrases(title, room), saving.remedy and prose(saving.remedy, room, size + 2)]
        )
    if len(savings) > 1:
        lines += ["", prose("Savings can overlap, so they do not add up.", room, style="dim")]
    return "\n".join(lines)
