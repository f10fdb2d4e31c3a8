"""Lists of runs, each leading to its own dashboard."""

from dashboards.source.panels import COUNT, DATE, SECONDS, USD, board, rows
from dashboards.source.sql import RUN_URL, TOP_RUNS, top_runs, variables


def listing(title: str, about: str, which: str, order: str, height: int = 10) -> object:
    """A table of the first 50 runs of `which`. Only those have their findings looked up."""
    sql = f"""
        SELECT run_id AS "Run", agent AS "Agent", to_timestamp(started_at) AS "Started",
            outcome AS "Outcome", cost_usd AS "Cost", cost_basis AS "Basis",
            iterations AS "Iterations", peak_context AS "Peak context",
            coalesce(ended_at, active_at) - started_at AS "Time",
            (SELECT string_agg(DISTINCT kind, ', ') FROM findings WHERE run = r.key) AS "Findings"
        FROM report_runs r
        WHERE key IN (SELECT key FROM {which} ORDER BY {order} LIMIT 50) ORDER BY {order}"""
    units = {
        "Started": DATE,
        "Cost": USD,
        "Iterations": COUNT,
        "Peak context": COUNT,
        "Time": SECONDS,
    }
    return rows(title, about, sql, units, height=height, links={"Run": RUN_URL})


DASHBOARD = board(
    "runs",
    "Runs",
    "Top-level runs from the ledger. Their figures include child runs.",
    "24h",
    variables(),
    [
        listing(
            "Live runs",
            "Runs in progress, whenever they began, dearest first; `agenttrace stop RUN` ends one.",
            top_runs("ended_at IS NULL AND outcome = 'running'"),
            "cost DESC",
            height=7,
        ),
        listing("Dearest runs", "The 50 dearest that started in the range.", TOP_RUNS, "cost DESC"),
        listing("Latest runs", "The last 50 to start in the range.", TOP_RUNS, "started_at DESC"),
    ],
)
