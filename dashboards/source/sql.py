"""What the dashboards on the ledger share. They read its `report_*` views."""

from dashboards.source.panels import LEDGER, choice, source

FROM, TO = "${__from:date:seconds}", "${__to:date:seconds}"
RUN_URL = "/d/agenttrace-run?var-run_id=${__value.raw:percentencode}&${ledger:queryparam}"

_ALL = "'(all)'"
_AGENTS, _MODELS = "(${agent:sqlstring})", "(${model:sqlstring})"

# PostgreSQL folds these tests away when the choice is All.
AGENT = f"({_ALL} IN {_AGENTS} OR agent IN {_AGENTS})"
MODEL = f"({_ALL} IN {_MODELS} OR model IN {_MODELS})"
# For `report_runs r`. A top-level run matches a model that any run under it called.
CHOSEN_RUN = f"""{AGENT} AND ({_ALL} IN {_MODELS}
    OR EXISTS (SELECT FROM spend s WHERE s.run = r.key AND s.model IN {_MODELS})
    OR r.key IN (SELECT c.root FROM runs c JOIN spend s ON s.run = c.key
        WHERE c.depth > 0 AND s.model IN {_MODELS}))"""
TOP_RUNS = f"report_runs r WHERE depth = 0 AND started_at BETWEEN {FROM} AND {TO} AND {CHOSEN_RUN}"


def variables() -> list[object]:
    def used(column: str) -> str:
        hours = f"hour BETWEEN {FROM} - 3600 AND {TO}"
        return f"SELECT DISTINCT {column} FROM report_hourly WHERE tag = '' AND {hours}"

    return [
        source("ledger", LEDGER),
        choice("agent", LEDGER, used("agent"), _ALL),
        choice("model", LEDGER, used("model"), _ALL),
    ]
