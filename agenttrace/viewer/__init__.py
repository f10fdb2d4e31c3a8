"""Runs in a browser: one run as a file, or a whole ledger from `agenttrace.viewer.server`."""

from agenttrace.viewer.page import render_run_page

__all__ = ["render_run_page"]
