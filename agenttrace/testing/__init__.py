"""A scripted model behind real SDK clients, to test agents with no key, network or cost."""

from agenttrace.testing.model import ScriptedModel
from agenttrace.testing.turns import Turn, call, fail, say, time_out

__all__ = ["ScriptedModel", "Turn", "call", "fail", "say", "time_out"]
