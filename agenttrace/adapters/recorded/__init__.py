"""Runs that were recorded: read from transcripts and message dumps, and replayed on a meter."""

from agenttrace.adapters.recorded.files import Reader
from agenttrace.adapters.recorded.recording import Recording
from agenttrace.adapters.recorded.replay import replay
from agenttrace.adapters.recorded.source import Unreadable

__all__ = ["Reader", "Recording", "Unreadable", "replay"]
