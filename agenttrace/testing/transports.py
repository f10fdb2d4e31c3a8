"""Carries the scripted model's answers: inside the process, or over a loopback socket."""

import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, TypeAlias

import anyio
import httpx2

from agenttrace.testing.exchange import new_id


class Answer(NamedTuple):
    status: int
    content: bytes | Iterable[bytes]  # a stream is made as it is read
    delay: float = 0
    times_out: bool = False
    breaks: bool = False  # the connection drops after the content

    def headers(self) -> dict[str, str]:
        whole, id = isinstance(self.content, bytes), new_id("req_")
        kind = "application/json" if whole else "text/event-stream"
        return {"content-type": kind, "request-id": id, "x-request-id": id, "retry-after-ms": "1"}

    def chunks(self) -> Iterable[bytes]:
        return [self.content] if isinstance(self.content, bytes) else self.content


Responder: TypeAlias = Callable[[str, bytes], Answer]


class _Stream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def __iter__(self) -> Iterator[bytes]:
        yield from self._answer.chunks()
        if self._answer.breaks:
            raise httpx2.RemoteProtocolError("the scripted connection dropped")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, respond: Responder) -> None:
        self._respond = respond

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = self._respond(request.url.path, request.read())
        if answer.delay:
            time.sleep(min(answer.delay, _patience(request)))
        return _response(request, answer)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = self._respond(request.url.path, await request.aread())
        await anyio.sleep(min(answer.delay, _patience(request)))
        return _response(request, answer)


def _patience(request: httpx2.Request) -> float:
    return request.extensions.get("timeout", {}).get("read") or float("inf")


def _response(request: httpx2.Request, answer: Answer) -> httpx2.Response:
    if answer.times_out or answer.delay > _patience(request):
        raise httpx2.ReadTimeout("the scripted reply timed out", request=request)
    return httpx2.Response(answer.status, headers=answer.headers(), stream=_Stream(answer))


class _Server(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN
    respond: Responder


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client may hang up whenever it likes
            super().handle()

    def do_POST(self) -> None:
        answer = self.server.respond(self.path.partition("?")[0], self._body())
        if answer.delay:
            time.sleep(answer.delay)
        self.close_connection |= answer.times_out or answer.breaks
        if answer.times_out:
            self.rfile.read()  # until the client gives up
            return
        self.send_response(answer.status)
        for name, value in (answer.headers() | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, answer.chunks()):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if not answer.breaks:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def _body(self) -> bytes:
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks: list[bytes] = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serve(respond: Responder) -> Iterator[str]:
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
