"""Gives the examples the live API if ANTHROPIC_API_KEY is set, and a scripted model if not."""

import os
import sys

import anthropic

from agenttrace.testing import ScriptedModel

MODEL = "claude-sonnet-4-6"
LIVE = bool(os.environ.get("ANTHROPIC_API_KEY"))

if not LIVE:
    print("The model is scripted. Set ANTHROPIC_API_KEY to use the live API.", file=sys.stderr)
    os.environ.setdefault("AGENTTRACE_LEDGER", "off")  # Scripted runs are not real spend.


def connect(script):
    return anthropic.Anthropic() if LIVE else ScriptedModel(script).client()
