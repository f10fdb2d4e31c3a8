"""Turns what the meter saw into records and findings, off the agent's hot path."""

from agenttrace.core.review.reviewer import Reviewer

__all__ = ["Reviewer"]
