"""What the dashboards on the ledger share. They read its `report_*` views."""

from dashboards.source.panels import LEDGER, choice, source

FROM, TO = "${__from:date:seconds}", "${__to:date:seconds}"
RUN_URL = "/d/agenttrace-run?var-run_id=${__value.raw:percentencode}&${ledger:queryparam}"

_ALL = "'(all)'"
_AGENTS, _MODELS = "(${agent:sqlstring})", "(${model:sqlstring})"

# PostgreSQL folds these tests away when the choice is All.
AGENT = f"({_ALL} IN {_AGENTS} OR agent IN {_AGENTS})"
MODEL = f"({_ALL} IN {_MODELS} OR model IN {_MODELS})"


def top_runs(condition: str) -> str:
    """The chosen top-level runs. One matches a model that it or any run under it called."""
    # Keys rise with time, so this keeps the search for models to recent rows. The sum stops
    # PostgreSQL from looking for it by walking up from the oldest run.
    first = f"(SELECT min(key + 0) FROM report_runs WHERE {condition})"
    return f"""report_runs WHERE depth = 0 AND {condition} AND {AGENT} AND ({_ALL} IN {_MODELS}
        OR key IN (WITH since AS (SELECT {first} AS key)
            SELECT run FROM spend WHERE run >= (TABLE since) AND model IN {_MODELS}
            UNION ALL SELECT root FROM runs child WHERE depth > 0 AND root >= (TABLE since)
                AND (SELECT bool_or(model IN {_MODELS}) FROM spend WHERE run = child.key)))"""


TOP_RUNS = top_runs(f"started_at BETWEEN {FROM} AND {TO}")


def variables() -> list[object]:
    def used(column: str) -> str:
        hours = f"hour BETWEEN {FROM} - 3600 AND {TO}"
        return f"SELECT DISTINCT {column} FROM report_hourly WHERE tag = '' AND {hours}"

    return [
        source("ledger", LEDGER),
        choice("agent", LEDGER, used("agent"), _ALL),
        choice("model", LEDGER, used("model"), _ALL),
    ]
