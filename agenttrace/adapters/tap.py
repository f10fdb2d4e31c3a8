"""Watches the body of an httpx response as its owner reads it, and leaves the bytes alone.

Only the response's own attributes are set, and they hold it weakly, so a response that is
dropped is freed, and noticed, as promptly as it would be without us.
"""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from agenttrace.runtime.call import Call

# The call that the SDK is working on, for the hook that sees its attempts.
current_call: ContextVar[Call | None] = ContextVar("agenttrace_call", default=None)


class Tap:
    """`end` is called exactly once, whether the body is read, fails, is closed or is dropped."""

    def __init__(self, response: Any, later: Callable[[Callable[[], object]], None]) -> None:
        """`later` schedules work from a finalizer, where no lock may be taken."""
        self._response = weakref.ref(response)
        self._kind = type(response)
        self._reading = False  # httpx closes a response itself, just before its body ends
        self._open = weakref.finalize(response, later, lambda: self.end(None, False))
        self._open.atexit = False
        response.iter_bytes = lambda *args, **kwargs: self._watch(
            self._kind.iter_bytes(self._response(), *args, **kwargs)
        )
        response.aiter_bytes = lambda *args, **kwargs: self._awatch(
            self._kind.aiter_bytes(self._response(), *args, **kwargs)
        )
        response.close = self._close
        response.aclose = lambda: self._aclose(self._response())
        response.agenttrace_tap = self

    def chunk(self, data: bytes) -> None:
        pass

    def end(self, error: BaseException | None, whole: bool) -> None:
        pass

    def finish(self, error: BaseException | None = None, whole: bool = False) -> None:
        if self._open.detach():
            self.end(None if isinstance(error, GeneratorExit) else error, whole)

    def _watch(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            self._reading = True
            for data in chunks:
                self.chunk(data)
                self._reading = False
                yield data
                self._reading = True
        except BaseException as error:
            self.finish(error)
            raise
        self.finish(whole=True)

    async def _awatch(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            self._reading = True
            async for data in chunks:
                self.chunk(data)
                self._reading = False
                yield data
                self._reading = True
        except BaseException as error:
            self.finish(error)
            raise
        self.finish(whole=True)

    def _close(self) -> None:
        if not self._reading:
            self.finish()
        if response := self._response():
            self._kind.close(response)

    async def _aclose(self, response: Any) -> None:
        if not self._reading:
            self.finish()
        if response:
            await self._kind.aclose(response)


class AttemptTap(Tap):
    """Feeds one attempt's body to its call."""

    ends_call = False

    def __init__(self, response: Any, call: Call, decode: Callable[[bytes], bytes] | None) -> None:
        super().__init__(response, call.runtime.chores.append)
        self._call = call
        self._attempt = call.attempt
        self._decode = decode

    def chunk(self, data: bytes) -> None:
        call = self._call
        if call.attempt is self._attempt:
            call.feed(self._decode(data) if self._decode else data)
            if call.attempt is None:  # The agent may go on without reading to the end.
                self.finish(whole=True)

    def end(self, error: BaseException | None, whole: bool) -> None:
        try:
            if self._call.attempt is self._attempt:
                self._call.end_body(error, abandoned=not whole)
        finally:
            if self.ends_call:
                self._call.close(error)


class SpliceTap(Tap):
    """Follows a stream that a middleware makes of several attempts, sent as it is read."""

    def __init__(self, response: Any, call: Call) -> None:
        super().__init__(response, call.runtime.chores.append)
        self._call = call

    def chunk(self, data: bytes) -> None:
        if self._call.stop:  # The middleware swallowed it.
            raise self._call.stop

    def end(self, error: BaseException | None, whole: bool) -> None:
        self._call.close(error)
        if whole:
            self.chunk(b"")

    def _watch(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        def pull() -> bytes | None:
            token = current_call.set(self._call)
            try:
                return next(chunks, None)
            finally:
                current_call.reset(token)

        return super()._watch(iter(pull, None))

    def _awatch(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async def pull() -> AsyncIterator[bytes]:
            while True:
                current_call.set(self._call)
                try:
                    data = await anext(chunks, None)
                finally:
                    current_call.set(None)
                if data is None:
                    return
                yield data

        return super()._awatch(pull())
