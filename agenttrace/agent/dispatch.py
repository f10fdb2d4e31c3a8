"""Runs the tool calls of one reply. Whatever happens, each call ends with an observation."""

import asyncio
import copy
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from agenttrace.agent.drivers import Driver, Job
from agenttrace.agent.tools import Observation, Tool, ToolCall
from agenttrace.core.guard import log

REFUSED = "This call was not approved, and did not run. Do not try it again; tell the user."
_NOT_RUN = Observation("The run was interrupted before this call ran.", True)
_ABANDONED = Observation("The run was interrupted during this call, which may have acted.", True)
_POLL_SECONDS = 0.05  # how soon a timeout or an interruption is noticed


class Dispatch:
    def __init__(
        self,
        calls: Sequence[ToolCall],
        tools: Mapping[str, Tool],
        driver: Driver,
        check_interrupt: Callable[[], None],
    ) -> None:
        self.observations = [_NOT_RUN] * len(calls)
        self._calls = calls
        self._tools = tools
        self._driver = driver
        self._check_interrupt = check_interrupt

    async def run(self) -> None:
        for batch in self._batches():
            admitted = []
            for index in batch:
                self._check_interrupt()
                if refusal := await self._refusal(self._calls[index]):
                    self.observations[index] = Observation(refusal, True)
                else:
                    admitted.append(index)
            await self._run_together(admitted)

    def _batches(self) -> Iterator[list[int]]:
        batch: list[int] = []
        for index, call in enumerate(self._calls):
            if call.name in self._tools and self._tools[call.name].serial:
                yield from (batch, [index])
                batch = []
            else:
                batch.append(index)
        yield batch

    async def _refusal(self, call: ToolCall) -> str:
        if not (tool := self._tools.get(call.name)):
            names = ", ".join(self._tools) or "none"
            return f"There is no tool named {call.name!r}. The tools are: {names}."
        if not isinstance(call.input, dict):
            return "The arguments must be a JSON object."
        if not tool.approve:
            return ""
        try:
            answer = await self._driver.call(partial(tool.approve, copy.deepcopy(call)))
            if inspect.iscoroutine(answer):  # as from a lambda around an async function
                answer = await self._driver.call(partial(asyncio.wait_for, answer, None))
        except Exception as error:
            log.warning("agenttrace: approving %s raised %s", tool.name, type(error).__name__)
            return REFUSED
        return "" if answer is True else REFUSED

    async def _run_together(self, indexes: list[int]) -> None:
        jobs: dict[Job, tuple[int, float | None]] = {}
        started = time.monotonic()
        try:
            for index in indexes:
                self._check_interrupt()
                call = self._calls[index]
                tool = self._tools[call.name]
                work = partial(_observe_async if tool.is_async else _observe, tool, call)
                self.observations[index] = _ABANDONED
                if tool.serial and tool.timeout is None:
                    self.observations[index] = await self._driver.call(work)
                else:
                    jobs[self._driver.start(work)] = index, tool.timeout
            while jobs:
                await self._driver.wait(jobs, _POLL_SECONDS)
                for job, (index, timeout) in list(jobs.items()):
                    if job.done():
                        del jobs[job]
                        self.observations[index] = _result(job)
                    elif timeout and time.monotonic() - started > timeout:
                        del jobs[job]
                        job.cancel()
                        late = f"The tool timed out after {timeout:g} s. It may still have acted."
                        self.observations[index] = Observation(late, True)
                if jobs:
                    self._check_interrupt()
        finally:
            for job, (index, _) in jobs.items():
                if not job.cancel():
                    self.observations[index] = _result(job)


def _result(job: Job) -> Observation:
    try:
        observation: Observation = job.result()
    except asyncio.CancelledError as error:  # the tool's own, since ours are never read
        return Observation.of_error(error)
    return observation


def _observe(tool: Tool, call: ToolCall) -> Observation:
    try:
        return Observation.of_value(tool.invoke(**copy.deepcopy(call.input)))
    except (Exception, SystemExit) as error:
        return Observation.of_error(error)


async def _observe_async(tool: Tool, call: ToolCall) -> Observation:
    try:
        return Observation.of_value(await tool.invoke(**copy.deepcopy(call.input)))
    except (Exception, SystemExit) as error:
        return Observation.of_error(error)
