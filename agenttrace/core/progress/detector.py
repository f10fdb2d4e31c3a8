"""Add up the evidence that a conversation has stalled."""

from collections.abc import Collection

from . import judge as j
from .values import Step, Verdict

WEIGHTS = {
    j.NEWS: (0.3, 0.0), j.WORK: (0.8, 0.0), j.NEW_ERROR: (0.9, 0.3), j.BLAND: (1.0, 0.2),
    j.SAME_RESULT: (1.0, 0.8), j.SAME_ERROR: (1.0, 0.9), j.REPEAT: (1.0, 1.0),
    j.FAILED_REPEAT: (1.0, 1.2), j.IDLE: (1.0, 0.7),
}  # fmt: skip


class Detector:
    """Watches one conversation."""

    def __init__(self, polling_tools: Collection[str] = ()) -> None:
        self._polling = polling_tools
        self._judge = j.Judge()
        self._score = 0.0
        self._since = self._count = 0

    def observe(self, step: Step) -> Verdict | None:
        signs = [self._judge.action(a) for a in step.actions if a.tool not in self._polling]
        if step.user_text and not step.actions:
            signs.append(self._judge.exchange(step.text, step.user_text))
        keep, add = min((WEIGHTS[sign] for sign in signs), default=(1.0, 0.0))
        self._score = self._score * keep + add
        self._count += 1
        if self._score < 0.5:
            self._since, self._count = step.iteration, 0
        if self._score < 3 or not add:
            return None
        tool = step.actions[0].tool if step.actions else None
        return Verdict(
            "runaway" if self._score >= 5 else "repetition",
            "no_progress",
            f"made no progress in {self._count} steps",
            tool,
            self._since,
            self._count,
        )
