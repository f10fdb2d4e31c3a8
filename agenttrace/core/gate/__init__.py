"""Decides whether a request may leave, and reserves its worst case if so."""

from agenttrace.core.gate.admission import Gate
from agenttrace.core.gate.effects import Admission, Count, Effect, Reserve, Sleep

__all__ = ["Admission", "Count", "Effect", "Gate", "Reserve", "Sleep"]
