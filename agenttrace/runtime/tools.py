"""`@agenttrace.tool`: exact timing and exceptions for a tool call."""

import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar, overload

from agenttrace.core.guard import Guard
from agenttrace.core.iteration import Iteration, ToolRun
from agenttrace.core.wire import Part
from agenttrace.runtime import process
from agenttrace.runtime.call import last_iteration
from agenttrace.runtime.decorate import Activity, decorate

F = TypeVar("F", bound=Callable[..., Any])

_MAX_CANDIDATES = 256
_timing = Guard("timing a tool")


@overload
def tool(function: F, /, *, name: str | None = None) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Time a tool exactly, see its exceptions, and parent the spans made inside it.

    `name` is the one that the model calls it by, if that is not the function's.
    """

    def wrap(function: F) -> F:
        title = name or getattr(function, "__name__", "tool")
        traced = decorate(function, lambda args, kwargs: _start(title, args, kwargs))
        vars(traced)["_agenttrace_tool"] = True  # so that the Agent does not time it twice
        return traced

    return wrap(function) if function else wrap


class _OpenTool(Activity):
    def __init__(
        self, iteration: Iteration | None, position: int, span: Any, failed: ToolRun | None = None
    ) -> None:
        self._iteration = iteration
        self._position = position
        self._span = span
        self._started_at = failed.started_at if failed else time.time()

    def resume(self) -> Any:
        return self._span and self._span.activate()

    def suspend(self, token: Any) -> None:
        if token:
            self._span.deactivate(token)

    def finish(self, error: BaseException | None) -> None:
        failure = type(error).__name__ if error and not isinstance(error, GeneratorExit) else ""
        if self._iteration:
            said = error.args[0] if error and error.args else ""
            self._iteration.tool_runs[self._position] = ToolRun(
                self._started_at, time.time(), failure, said[:80] if isinstance(said, str) else ""
            )
        elif self._span:
            with _timing:
                self._span.end(time.time(), failure)


def _start(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Activity:
    if runtime := process.started():
        with _timing:
            run, here = runtime.current_run(), last_iteration.get()
            with runtime.meter.lock:
                others = reversed(run.waiting) if run else runtime.meter.waiting()
                candidates = [
                    i for i in islice(others, _MAX_CANDIDATES) if run or i.run.info.implicit
                ]
                if here and here in here.run.waiting:
                    candidates.insert(0, here)
                iteration, position = _match(candidates, name, args, kwargs, here, bool(run))
                if iteration:
                    failed = iteration.tool_runs.get(position)
                    iteration.tool_runs[position] = None
            if iteration:
                title = iteration.tool_calls[position].name
                span = iteration.span and iteration.span.open_tool(position, title, time.time())
                return _OpenTool(iteration, position, span, failed)
            if run:  # No reply asked for it in so many words, as when actions are written as text.
                for owner in run.lineage:
                    owner.unasked_tools.add(name)
                return _OpenTool(
                    None, 0, run.span and run.span.open_unasked_tool(name, time.time())
                )
    return Activity()


def _match(
    candidates: Iterable[Iteration],
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    here: Iteration | None,
    in_run: bool,
) -> tuple[Iteration | None, int]:
    """The unclaimed or failed tool call that best fits a function call."""
    best: tuple[Iteration | None, int] = None, 0
    best_score = 0
    for iteration in candidates:
        for position, call in enumerate(iteration.tool_calls):
            same_name, same_input = call.name == name, _has_input(call, args, kwargs)
            if position in iteration.tool_runs:
                ran = iteration.tool_runs[position]
                if ran and ran.error and same_name and same_input:  # It is being tried again.
                    best, best_score = (iteration, position), 3
                continue
            if same_name and same_input:
                return iteration, position
            # Half a match will do only for a call that is known to be this code's own.
            score = (2 * same_name + (same_input and bool(call.input))) * (
                in_run or iteration is here
            )
            if score > best_score:
                best, best_score = (iteration, position), score
    return best


def _has_input(call: Part, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if not isinstance(call.input, dict):
        return False
    given = [v for v in (*args, *kwargs.values()) if isinstance(v, _JSON)]
    return call.input in given or all(value in given for value in call.input.values())


_JSON = (str, int, float, list, dict, type(None))
