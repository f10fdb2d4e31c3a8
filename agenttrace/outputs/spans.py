"""The span tree: run, iteration, then model call and tool calls.

A span that others nest under is started on the agent's thread, with little on it. Every span is
filled in and ended later, from the records, with the times that they give.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, TracerProvider

from agenttrace.core.guard import Guard
from agenttrace.core.iteration import Iteration
from agenttrace.core.records import FindingRecord, IterationRecord, Record, RunEnded, ToolRecord
from agenttrace.core.run import Run
from agenttrace.core.wire import Usage
from agenttrace.outputs import attributes as attrs
from agenttrace.outputs.tracer_provider import Providers

_SDK_SCOPES = ("com.anthropic.",)
_NO_SPAN = None, "", ""
_tracing = Guard("making a span")


class OpenSpan:
    """A span that is not yet ended, and what is known of the spans that others put under it."""

    current = True  # whether it may become the current span
    foreign_call = False
    foreign_tools = False

    def __init__(self, tracer: Tracer, span: Span) -> None:
        self.tracer = tracer
        self.span = span
        self.context = trace.set_span_in_context(span, context.Context())
        self.tools: dict[int, OpenSpan] = {}

    def activate(self) -> Any:
        return context.attach(trace.set_span_in_context(self.span)) if self.current else None

    def deactivate(self, token: Any) -> None:
        if token:
            context.detach(token)

    def note_call_span(self) -> None:
        """Call as a request leaves: an SDK that traces its calls has its own span current."""
        span = trace.get_current_span()
        if span is not self.span and _operation(span) == "chat" and _same_provider(span, self.span):
            self.foreign_call = True

    def end(self, at: float, error: str = "") -> None:
        _end(self.span, at, error)


class Tracing:
    def __init__(self, before_flush: Callable[[], None]) -> None:
        self._providers = Providers(before_flush)
        self.provider: TracerProvider | None = None  # the one that the user chose

    def open_run(self, id: str, name: str, parent: Run | None, now: float) -> tuple[Any, str, str]:
        with _tracing:
            if not (tracer := self._providers.tracer(self.provider)):
                return _NO_SPAN
            span = tracer.start_span(
                f"invoke_agent {name}",
                _above_run(parent),
                attributes={attrs.OPERATION: "invoke_agent", attrs.AGENT: name, attrs.RUN_ID: id},
                start_time=_ns(now),
            )
            ids = span.get_span_context()
            if not span.is_recording():
                return OpenSpan(tracer, span), "", ""
            return OpenSpan(tracer, span), f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
        return _NO_SPAN

    def open_iteration(self, iteration: Iteration) -> OpenSpan | None:
        if not (above := iteration.run.span):
            return None
        outer = trace.get_current_span()
        span = above.tracer.start_span(
            f"iteration {iteration.number}", above.context, start_time=_ns(iteration.started_at)
        )
        opened = OpenSpan(above.tracer, span)
        if outer is not above.span and (operation := _operation(outer)):
            if operation == "chat":  # A framework traces its own calls and tools.
                opened.current = False
                opened.foreign_call = opened.foreign_tools = _same_provider(outer, span)
            elif operation == "invoke_agent" and _scope(outer).startswith(_SDK_SCOPES):
                opened.foreign_tools = _same_provider(outer, span)
        return opened

    def open_tool(self, iteration: Iteration, position: int) -> OpenSpan | None:
        above: OpenSpan | None = iteration.span
        if not above or above.foreign_tools:
            return None
        if position in above.tools:  # One span covers a tool's retries.
            return above.tools[position]
        name = f"execute_tool {iteration.tool_calls[position].name}"
        span = above.tracer.start_span(name, above.context, attributes=_TOOL)
        opened = above.tools[position] = OpenSpan(above.tracer, span)
        return opened

    def open_unasked_tool(self, run: Run, name: str) -> OpenSpan | None:
        if not run.span or _operation(trace.get_current_span()) == "execute_tool":
            return None
        attributes = {**_TOOL, attrs.TOOL_NAME: name, attrs.RUN_ID: run.id}
        span = run.span.tracer.start_span(
            f"execute_tool {name}", _above_run(run), attributes=attributes
        )
        return OpenSpan(run.span.tracer, span)

    def wants(self, record: Record) -> bool:
        return getattr(record, "span", None) is not None

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            with _tracing:
                if isinstance(record, IterationRecord):
                    _end_iteration(record, record.span)
                elif isinstance(record, RunEnded):
                    _end_run(record, record.span.span)
                elif isinstance(record, FindingRecord) and record.first:
                    _add_finding(record, record.span.span)

    def flush(self) -> None:
        self._providers.flush()


_TOOL = {attrs.OPERATION: "execute_tool"}


def _end_run(record: RunEnded, span: Span) -> None:
    span.set_attributes(attrs.of_run(record))
    _end(
        span,
        record.ended_at,
        "" if record.outcome == "completed" else record.error or record.outcome,
    )


def _add_finding(record: FindingRecord, span: Span) -> None:
    if span.is_recording():
        span.add_event("agenttrace.finding", attrs.of_finding(record.finding), _ns(record.at))


def _end_iteration(record: IterationRecord, opened: OpenSpan) -> None:
    calls = record.calls
    if not opened.span.is_recording() or not (calls or opened.foreign_call):
        return  # A refused call leaves a span only if the SDK's own is under it.
    if calls and not opened.foreign_call:
        usage = reduce(Usage.plus, [call.usage for call in calls])
        span = opened.tracer.start_span(
            f"chat {calls[0].request_model}",
            opened.context,
            SpanKind.CLIENT,
            attrs.of_call(record, usage),
            start_time=_ns(calls[0].started_at),
        )
        _end(span, calls[-1].ended_at, calls[-1].error)
    if not opened.foreign_tools:
        for tool in record.tools:
            _end_tool(record, tool, opened)
    opened.span.set_attributes(attrs.of_iteration(record, with_content=opened.foreign_call))
    _end(opened.span, record.ended_at, record.error)


def _end_tool(record: IterationRecord, tool: ToolRecord, above: OpenSpan) -> None:
    attributes = attrs.of_tool(record, tool)
    if exact := above.tools.get(tool.position):
        span = exact.span
        span.set_attributes(attributes)
    else:
        span = above.tracer.start_span(
            f"execute_tool {tool.name}",
            above.context,
            attributes=attributes,
            start_time=_ns(tool.started_at),
        )
    ended_at = max(tool.ended_at, getattr(span, "start_time", 0) / 1e9)
    _end(span, ended_at, tool.error or ("tool_error" if tool.status == "error" else ""))


def _end(span: Span, at: float, error: str) -> None:
    if error:
        span.set_attribute(attrs.ERROR_TYPE, error)
        span.set_status(StatusCode.ERROR)
    span.end(_ns(at))


def _above_run(parent: Run | None) -> context.Context | None:
    """The context for a run's span; None is the current one."""
    current = trace.get_current_span()
    if parent and parent.span:
        trace_id = parent.span.span.get_span_context().trace_id
        if current.get_span_context().trace_id != trace_id:  # Threads do not carry spans.
            return parent.span.context  # type: ignore[no-any-return]
    elif _operation(current) == "chat" and (above := getattr(current, "parent", None)):
        return trace.set_span_in_context(trace.NonRecordingSpan(above))  # beside a framework's call
    return None


def _operation(span: Span) -> object:
    return (getattr(span, "attributes", None) or {}).get(attrs.OPERATION)


def _scope(span: Span) -> str:
    return str(getattr(getattr(span, "instrumentation_scope", None), "name", ""))


def _same_provider(one: Span, other: Span) -> bool:
    """A span that goes to some other provider is no twin of ours."""
    resource = getattr(one, "resource", None)
    return resource is None or resource is getattr(other, "resource", resource)


def _ns(seconds: float) -> int:
    return int(seconds * 1e9)
