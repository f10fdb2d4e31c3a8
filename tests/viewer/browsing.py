"""A real viewer and a real Chromium."""

import asyncio
import shutil
import socket
import threading
from contextlib import contextmanager

from aiohttp import web
from conftest import missing
from playwright.sync_api import expect, sync_playwright

from agenttrace.viewer.server import application

HOSTILE = '</script><!--<img src=x onerror="document.title=1337">&amp;${1}\'é'

expect.set_options(timeout=30_000)


@contextmanager
def serving(ledger):
    """The viewer's address, while it runs in a thread."""
    listener, stop = socket.create_server(("127.0.0.1", 0)), threading.Event()

    async def serve():
        runner = web.AppRunner(application(ledger), shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(stop.wait)
        await runner.cleanup()

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        stop.set()
        thread.join()


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        missing("chromium")
    flags = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextmanager
def watched_page(browser, *origins, **options):
    """A page that must ask nothing of any other origin, and leave its `complaints` empty."""
    with browser.new_context(**options) as context:
        page, requests = context.new_page(), []
        page.complaints = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.stack))
        yield page
        assert page.complaints == []
        assert requests
        assert [url for url in requests if not url.startswith(origins)] == []
