"""What a process does to take part in an `agenttrace run`."""

import os
import time
from contextlib import closing, suppress

from agenttrace.adapters.hooks import instrument
from agenttrace.core.guard import Guard, warn_once
from agenttrace.runtime import process
from agenttrace.runtime.settings import LIMIT_VARIABLES, Settings

TRACE_VARIABLE = "AGENTTRACE_TRACEPARENT"

_joining = Guard("joining `agenttrace run`")


def join() -> None:
    """Runs inside the program's import of an SDK, so it never raises."""
    stopped = False
    with _joining:
        try:
            settings = Settings.from_environment()
        except ValueError as error:
            warn_once("settings", f"{error}. This process is neither traced nor held to limits.")
            return
        if settings.command.run:
            stopped = _catch_up_with(settings)
            _continue_trace()
    with _joining:
        instrument()
        if stopped and (run := process.runtime().current_run()):
            run.stop()


def _catch_up_with(settings: Settings) -> bool:
    """Keep to what the command's one run has left, and say whether it was asked to stop.

    Otherwise a series of short processes would get past its limits and past `agenttrace stop`.
    """
    from agenttrace.ledger import Ledger, LedgerError, queries, resolve

    if not (location := resolve(settings.ledger)):
        return False
    id = settings.command.run
    with suppress(LedgerError):  # The ledger's writer will say what is wrong with it.
        for run in queries.runs(location, queries.Filter(command=id), "oldest", 1):
            elapsed = time.time() - run.info.started_at
            for limit, used in ("iterations", run.totals.iterations), ("seconds", elapsed):
                if limit in run.info.limits:
                    left = max(0, run.info.limits[limit] - used)
                    own = getattr(settings.ceiling, limit, None)
                    os.environ[LIMIT_VARIABLES[limit]] = str(
                        min(left, left if own is None else own)
                    )
    with closing(Ledger(location)) as ledger:
        return id in ledger.tick([id], time.time())


def _continue_trace() -> None:
    if parent := os.environ.get(TRACE_VARIABLE):
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        context.attach(TraceContextTextMapPropagator().extract({"traceparent": parent}))
