"""Reads the shipped dashboards, and fills in their variables the way Grafana does."""

import json
import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "dashboards/json"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def queries(board):
    """Each panel's queries by its title, and each variable's by `$name`."""
    found = {
        f"${variable['name']}": [variable["query"]]
        for variable in BOARDS[board]["templating"]["list"]
        if variable["type"] == "query"
    }
    for panel in BOARDS[board]["panels"]:
        found[panel["title"]] = [t.get("rawSql") or t["expr"] for t in panel["targets"]]
    return found


def fill(board, query, since, until, **chosen):
    """A variable that is not `chosen` is All, or empty."""
    variables = {variable["name"]: variable for variable in BOARDS[board]["templating"]["list"]}
    span = f"{int(until - since)}s"
    built_in = {"__from": int(since), "__to": int(until)}
    built_in |= dict.fromkeys(["__range", "__interval", "__rate_interval"], span)

    def value(match):
        name, form = match[1] or match[3], match[2]
        if name in built_in:
            return str(built_in[name])
        if name not in chosen and variables[name]["includeAll"]:
            return variables[name]["allValue"]
        text = chosen.get(name, "")
        return "'" + text.replace("'", "''") + "'" if form == "sqlstring" else text

    return re.sub(r"\$\{(\w+):(sqlstring|date:seconds)\}|\$(\w+)", value, query)
