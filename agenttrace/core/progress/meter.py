"""Weigh the signs of each step into one level: 0 is healthy, 1 is a runaway.

There are two sums because new work excuses repetition, as when each item of a batch needs the
same form, but hardly excuses failure, as when each new edit meets the same failing check.
"""

from collections.abc import Collection, Mapping

from .signs import FAILING, STALLED, Sign

WARNING = 0.499
RUNAWAY = 0.999
_CEILING = 1.5  # so that recovery takes as long after a long stall as after a short one

# Fitted by benchmarks/detector.py.
WEIGHTS: Mapping[str, float] = {
    # What a sign adds
    "repeat": 0.2,
    "recheck": 0.125,
    "revisit": 0.06,
    "same_result": 0.125,
    "bland": 0.04,
    "idle": 0.17,
    "failed_repeat": 0.2,
    "same_error": 0.17,
    "similar_error": 0.1,
    "nothing": 0.125,
    # What a sign multiplies
    "new_idea": 0.7,  # the step's own evidence
    "news": 0.5,  # both sums
    "work_circling": 0.3,
    "work_failing": 0.9,
}


class Meter:
    def __init__(self, weights: Mapping[str, float] = WEIGHTS) -> None:
        self._weights = weights
        self._circling = self._failing = 0.0

    def add(self, signs: Collection[Sign]) -> float:
        """Take one step's signs and return the level. Its strongest sign of a stall counts."""
        weights = self._weights
        if "news" in signs:
            self._circling *= weights["news"]
            self._failing *= weights["news"]
            return self._circling + self._failing
        if "work" in signs:
            self._circling *= weights["work_circling"]
            self._failing *= weights["work_failing"]
        if stalled := STALLED.intersection(signs):
            weight, sign = max([(weights[sign], sign) for sign in stalled])
            if "new_idea" in signs and sign != "recheck":  # which has its patience already
                weight *= weights["new_idea"]
            if sign in FAILING:
                self._failing = min(self._failing + weight, _CEILING)
            else:
                self._circling = min(self._circling + weight, _CEILING)
        return self._circling + self._failing
