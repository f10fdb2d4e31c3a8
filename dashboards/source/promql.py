"""How much a counter grew, for the alert rules and the panels alike."""


def added(series: str, window: str) -> str:
    """What each series gained in the window.

    `increase()` extrapolates, and misses a series' first event unless Prometheus was told when
    the series began. So it is used only across a restart. Otherwise this is the plain difference
    from the last sample before the window, looking back over any gap of up to six hours, and a
    series with no such sample is new and counts in full.
    """
    now = f"last_over_time({series}[{window}])"
    return (
        f"(increase({series}[{window}]) and resets({series}[{window}]) > 0)\n"
        f"or ({now} - last_over_time({series}[6h] offset {window}) >= 0)\n"
        f"or {now}"
    )
