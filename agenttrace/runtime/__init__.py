"""The core inside a live process: settings, the clock, the current run and delivery."""
