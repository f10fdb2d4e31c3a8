"""`agenttrace ui`."""

import os
import socket
import sys
import threading
from collections.abc import Iterable

import click

from agenttrace.cli import options, terminal
from agenttrace.ledger import printable, queries

_HOST = "127.0.0.1"
_PORTS = range(7878, 7898)


@click.command("ui")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"Listen on this port, instead of the first free one from {_PORTS[0]}.",
)
@click.option("--no-open", is_flag=True, help="Print the address, and open no browser.")
@options.ledger
def command(port: int | None, no_open: bool, ledger: str) -> None:
    """Browse the ledger in a local, read-only viewer."""
    from aiohttp import web

    from agenttrace.viewer.server import application

    queries.status(ledger)  # A ledger that cannot be read is reported here, and not in a browser.
    listener = _listen(_PORTS if port is None else [port])
    url = f"http://{_HOST}:{listener.getsockname()[1]}/"
    terminal.echo(terminal.paint(f"Viewing {printable(ledger)} at {url} (Ctrl+C to stop)"))
    if not no_open and sys.stdout.isatty():
        threading.Thread(target=click.launch, args=[url], daemon=True).start()
    web.run_app(application(ledger), sock=listener, print=None, shutdown_timeout=1)


def _listen(ports: Iterable[int]) -> socket.socket:
    for port in ports:
        try:
            return socket.create_server((_HOST, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
    raise click.ClickException(f"cannot listen on {_HOST}:{port}: {cause}. Choose another --port.")
