"""A run's findings. One that recurs is raised once, and then counted."""

from collections.abc import Callable
from typing import Any

from agenttrace.core.records import Finding, FindingRecord, Record
from agenttrace.core.run import Run
from agenttrace.core.wire import Json

_MAX_FINDINGS = 100


class Findings:
    def __init__(self, run: Run, emit: Callable[[Record], None]) -> None:
        self._run = run
        self._emit = emit
        self._alerted: set[str] = set()
        self.by_key: dict[str, Finding] = {}

    def add(
        self, finding: Finding, now: float, alert: bool = False, evidence: Json | None = None
    ) -> None:
        key = ":".join(filter(None, (finding.kind, finding.pattern, finding.tool)))
        newly_wasted = finding.wasted or 0
        if known := self.by_key.get(key):
            grown: dict[str, Any] = {"occurrences": known.occurrences + 1}
            if finding.wasted is not None:
                grown["wasted"] = (known.wasted or 0) + finding.wasted
            finding = known._replace(**grown)
        elif len(self.by_key) >= _MAX_FINDINGS and not alert:
            return
        self.by_key[key] = finding
        alert = alert and finding.kind not in self._alerted
        if alert:
            self._alerted.add(finding.kind)
        run = self._run
        self._emit(
            FindingRecord(
                run.info,
                key,
                finding,
                now,
                not known,
                newly_wasted,
                run.known_cost,
                alert,
                run.span,
                evidence,
            )
        )
