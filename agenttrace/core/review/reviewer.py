"""Sees the meter's events in order, on one thread at a time, and some time after they happened.

By then the conversation and the run may have moved on, so it reads only what an `Iteration` or
an `Attempt` holds, and keeps its own state in `notes`.
"""

from functools import reduce
from typing import Literal

from agenttrace.core import tokens
from agenttrace.core.iteration import Attempt, Iteration
from agenttrace.core.policy import Policy
from agenttrace.core.records import (
    CallRecord,
    Finding,
    IterationRecord,
    Record,
    RunEnded,
    RunStarted,
    ToolRecord,
)
from agenttrace.core.review.findings import Findings
from agenttrace.core.run import Run
from agenttrace.core.wire import Message, Part, Usage


class ConversationNotes:
    def __init__(self) -> None:
        self.context_tokens = 0


class Reviewer:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._records: list[Record] = []
        self._calls: dict[Iteration, list[CallRecord]] = {}

    def take_records(self) -> list[Record]:
        records = self._records.copy()
        self._records.clear()
        return records

    def findings(self, run: Run) -> list[Finding]:
        return list(run.notes.by_key.values())

    def started(self, run: Run) -> None:
        run.notes = Findings(run, self._records.append)
        self._records.append(RunStarted(run.info))

    def found(self, run: Run, finding: Finding, now: float, alert: bool = False) -> None:
        if finding.kind not in self.policy.silence:
            run.notes.add(finding, now, alert)

    def asked(self, iteration: Iteration, previous: Iteration | None) -> None:
        """A request came, before any limit was checked. `previous` was waiting for it."""
        conversation = iteration.conversation
        conversation.notes = conversation.notes or ConversationNotes()
        if previous:
            self.finished(previous, iteration)

    def settled(self, attempt: Attempt) -> None:
        iteration, reply, bill = attempt.iteration, attempt.reply, attempt.bill
        notes: ConversationNotes = iteration.conversation.notes
        request, context = attempt.request, attempt.context_tokens
        model = (reply and reply.model) or request.model
        window = self.policy.prices.window
        record = CallRecord(
            id=attempt.id,
            run=iteration.run.info,
            conversation=iteration.conversation_number,
            iteration=iteration.number,
            attempt=attempt.number,
            started_at=attempt.started_at,
            ended_at=attempt.ended_at,
            first_token_at=attempt.first_token_at,
            provider=request.terms.provider,
            request_model=request.model,
            model=model,
            request_id=attempt.request_id,
            response_id=reply.id if reply else "",
            stop_reason=reply.stop_reason if reply else "",
            error=attempt.error,
            usage=reduce(Usage.plus, [c.usage for c in attempt.charges] or [Usage()]),
            raw_usage=reply.raw_usage if reply else None,
            charges=attempt.charges,
            cost=bill.cost,
            basis=attempt.basis,
            price_version=self.policy.prices.version,
            cache_savings=bill.cache_savings,
            context_tokens=context,
            context_growth=context - notes.context_tokens if context else 0,
            context_window=window(request.model, request.terms) or window(model, request.terms),
            context_parts={"other": context},
            tool_names=tuple(p.name for p in reply.parts if p.kind == "tool_use") if reply else (),
        )
        notes.context_tokens = context or notes.context_tokens
        self._calls.setdefault(iteration, []).append(record)
        self._records.append(record)

    def finished(self, iteration: Iteration, following: Iteration | None = None) -> None:
        """The iteration is over, because `following` continued it or because nothing will."""
        calls = tuple(self._calls.pop(iteration, ()))
        if not calls and not iteration.span:
            return
        answers = [e.message for e in following.change.added] if following else []
        results = {p.id: p for m in answers for p in m.parts if p.kind == "tool_result"}
        ended_at = following.started_at if following else iteration.ended_at
        tools = tuple(
            _tool_record(iteration, position, call, results.get(call.id), ended_at)
            for position, call in enumerate(iteration.tool_calls)
        )
        record = IterationRecord(
            iteration.run.info,
            iteration.number,
            iteration.started_at,
            max([iteration.ended_at, *(tool.ended_at for tool in tools)]),
            calls,
            tools,
            iteration.error,
            iteration.span,
        )
        if self.policy.capture_content:
            record = record._replace(
                asked=tuple(entry.message for entry in iteration.change.added),
                replied=(Message("assistant", iteration.reply.parts),) if iteration.reply else (),
                answered=tuple(answers),
            )
        self._records += (*tools, record)

    def ended(self, run: Run, record: RunEnded) -> None:
        self._records.append(record)


def _tool_record(
    iteration: Iteration, position: int, call: Part, result: Part | None, answered_at: float
) -> ToolRecord:
    exact = iteration.tool_runs.get(position)
    status: Literal["ok", "error", "unanswered"] = "ok" if result or exact else "unanswered"
    if (result and result.is_error) or (exact and exact.error):
        status = "error"
    return ToolRecord(
        iteration.run.info,
        iteration.number,
        position,
        call.id,
        call.name,
        exact.started_at if exact else iteration.ended_at,
        exact.ended_at if exact else answered_at,
        not exact,
        status,
        exact.error if exact else "",
        tokens.estimate((result,)) if result else 0,
    )
