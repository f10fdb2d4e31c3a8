"""`agenttrace runs`."""

import click

from agenttrace.cli import options, render, terminal
from agenttrace.ledger import printable, queries
from agenttrace.ledger.queries import Filter, Sort


@click.command("runs")
@options.filters
@click.option("--sort", type=click.Choice(list(queries.SORTS)), default="newest", show_default=True)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="List at most this many; 0 for all. The table stops at 20 and JSON lists all.",
)
@options.as_json
@options.ledger
def command(filter: Filter, sort: Sort, limit: int | None, as_json: bool, ledger: str) -> None:
    """List top-level runs. Their figures include their child runs."""
    if as_json:
        runs = queries.runs(ledger, filter, sort, limit or None)
        terminal.echo_json([run.to_json() for run in runs])
        return
    limit = 20 if limit is None else limit or None
    runs = queries.runs(ledger, filter, sort, limit and limit + 1)
    if runs:
        terminal.echo(render.runs_table(runs[:limit], terminal.width()))
        if limit and len(runs) > limit:
            note = "There are more: raise --limit, or filter."
            terminal.echo(terminal.paint(note, "dim"), err=True)
    elif filter != Filter():
        terminal.echo("No runs match.", err=True)
    else:
        note = f"No runs in {printable(ledger)} yet. Try: agenttrace run -- python agent.py"
        terminal.echo(terminal.paint(note), err=True)
