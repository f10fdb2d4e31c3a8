"""`agenttrace show`."""

from pathlib import Path

import click

from agenttrace.cli import options, render, terminal
from agenttrace.ledger import queries


@click.command("show")
@click.argument("run")
@options.as_json
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the run's page, as one file that needs no network.",
)
@options.ledger
def command(run: str, as_json: bool, html: Path | None, ledger: str) -> None:
    """Show a run's iterations, tools, context and cost.

    RUN is an id, the start of one, or "last".
    """
    detail = queries.run(ledger, run)
    if html:
        from agenttrace.viewer import render_run_page

        try:
            html.write_text(render_run_page(detail), encoding="utf-8")
        except OSError as error:
            raise click.ClickException(f"cannot write {str(html)!r}: {error.strerror}") from None
        terminal.echo(terminal.paint(f"Wrote {html}"), err=True)
    if as_json:
        terminal.echo_json(detail.to_json())
    elif not html:
        terminal.echo(render.run_tree(detail, terminal.width()))
