"""`agenttrace show`."""

from pathlib import Path

import click

from agenttrace.cli import options, render, terminal
from agenttrace.ledger import queries


@click.command("show")
@click.argument("run", default="last")
@options.as_json
@options.html
@options.ledger
def command(run: str, as_json: bool, html: Path | None, ledger: str) -> None:
    """Show a run's iterations, tools, context and cost.

    RUN is an id, the start of one, or "last" (the default).
    """
    detail = queries.run(ledger, run)
    if html:
        render.write_page(detail, html)
    if as_json:
        terminal.echo_json(detail.to_json())
    elif not html:
        terminal.echo(render.run_tree(detail, terminal.width()))
