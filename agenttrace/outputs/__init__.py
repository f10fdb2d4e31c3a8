"""Where records go: spans, metrics, the log and alerts."""
