"""The runaway detector: is the agent still learning or changing anything? No I/O, no clock."""

from .detector import Detector
from .values import Action, Step, Verdict

__all__ = ["Action", "Detector", "Step", "Verdict"]
