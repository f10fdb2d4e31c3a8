"""What the proxy adds to a call, and whether it holds many open streams.

    python benchmarks/proxy.py

The client and a stub upstream share this process. `agenttrace proxy` runs in its own, with a
temporary ledger and a budget. Calls go directly and through the proxy in turn, all on loopback.
Run it on an idle machine: it fails if any median is over the limit.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median, quantiles

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

CLI = [sys.executable, "-m", "agenttrace"]
LOOPS, ITERATIONS, STREAMS, DELTAS = 25, 20, 500, 50
MOST_MILLISECONDS = 2
PAUSES = 0, 0.005  # After a pause, the figure includes waking the proxy's process.
MODEL = "claude-sonnet-4-5"
USAGE = {"input_tokens": 2000, "output_tokens": 50}


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


class Stub:
    def __init__(self):
        self.replies = 0
        self.may_finish = asyncio.Event()
        self.may_finish.set()

    async def handle(self, request):
        body = await request.read()
        self.replies += 1
        message = {"id": f"msg_{self.replies}", "model": MODEL, "usage": USAGE}
        asked = {"type": "tool_use", "id": f"tool_{self.replies}", "name": "read", "input": {}}
        if b'"stream": true' not in body[:100]:
            return web.json_response({**message, "content": [asked], "stop_reason": "tool_use"})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event("message_start", message={**message, "content": []}))
        await self.may_finish.wait()
        delta = event("content_block_delta", index=0, delta={"type": "text_delta", "text": "word "})
        await response.write(
            event("content_block_start", index=0, content_block={"type": "text", "text": ""})
            + delta * DELTAS
            + event("content_block_start", index=1, content_block=asked)
            + event("message_delta", delta={"stop_reason": "tool_use"}, usage=USAGE)
            + event("message_stop")
        )
        return response


def request(messages, stream):
    return json.dumps({"stream": stream, "model": MODEL, "max_tokens": 500, "messages": messages})


async def latency(session, stub, direct, proxied, stream, pause):
    """Milliseconds for each call of several tool loops, by each route."""
    taken = {direct: [], proxied: []}
    for loop in range(LOOPS):
        messages = [{"role": "user", "content": f"Task {loop} {stream} {pause}"}]
        for _ in range(ITERATIONS):
            body = request(messages, stream).encode()
            for url in direct, proxied:
                start = time.perf_counter()
                async with session.post(f"{url}/v1/messages", data=body) as reply:
                    await reply.read()
                taken[url].append((time.perf_counter() - start) * 1000)
                await asyncio.sleep(pause)
            id, text = f"tool_{stub.replies}", os.urandom(500).hex(" ", 4)
            asked = {"type": "tool_use", "id": id, "name": "read", "input": {}}
            result = {"type": "tool_result", "tool_use_id": id, "content": text}
            said = [{"type": "text", "text": "word " * DELTAS}] * stream
            messages += [
                {"role": "assistant", "content": [*said, asked]},
                {"role": "user", "content": [result]},
            ]
    return taken[direct], taken[proxied]


async def hold_streams(session, stub, proxied):
    """How many streams were open at once and then came whole."""

    async def start(number):
        body = request([{"role": "user", "content": f"Stream {number}"}], True)
        reply = await session.post(f"{proxied}/v1/messages", data=body)
        await reply.content.readuntil(b"\n\n")
        return reply

    stub.may_finish.clear()
    replies = await asyncio.gather(*map(start, range(STREAMS)))
    stub.may_finish.set()
    bodies = await asyncio.gather(*[reply.read() for reply in replies])
    return sum(body.endswith(event("message_stop")) for body in bodies)


async def measure(environment):
    stub, connector, added = Stub(), aiohttp.TCPConnector(limit=0), []
    async with (
        asyncio.timeout(300),
        RawTestServer(stub.handle, host="127.0.0.1") as upstream,
        aiohttp.ClientSession(connector=connector, raise_for_status=True) as session,
    ):
        direct = f"http://127.0.0.1:{upstream.port}"
        options = "--port", "0", "--max-run-usd", "5", "--anthropic-url", direct
        arguments = [*CLI, "proxy", *options, "--openai-url", direct]
        proxy = subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True)
        try:
            proxied = proxy.stdout.readline().strip().partition("=")[2]
            for pause, stream in product(PAUSES, (False, True)):
                without, through = await latency(session, stub, direct, proxied, stream, pause)
                added.append(median(through) - median(without))
                tail = quantiles(through, n=20)[-1] - quantiles(without, n=20)[-1]
                kind = f"{'streamed' if stream else 'whole'}, {pause * 1000:g} ms apart"
                print(f"{kind:21} adds {added[-1]:.2f} ms at the median, {tail:.2f} ms at p95")
            held = await hold_streams(session, stub, proxied)
        finally:
            proxy.terminate()
            await asyncio.to_thread(proxy.wait)
    return max(added), held


def main():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3 * STREAMS), hard))
    with tempfile.TemporaryDirectory() as folder:
        foreign = "AGENTTRACE_", "OTEL_", "ANTHROPIC_", "OPENAI_"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        environment |= {"AGENTTRACE_LEDGER": str(Path(folder, "ledger.db"))}
        environment |= {"AGENTTRACE_SILENCE": "no_caching"}
        added, held = asyncio.run(measure(environment))
        listing = [*CLI, "runs", "--json", "--limit", "1000"]
        runs = json.loads(subprocess.check_output(listing, env=environment))
    metered, made = sum(run["iterations"] for run in runs), 4 * LOOPS * ITERATIONS + STREAMS
    print(f"{held} of {STREAMS} streams were open at once and came whole")
    print(f"{metered} of {made} calls are in the ledger, in {len(runs)} runs")
    sys.exit(added >= MOST_MILLISECONDS or held < STREAMS or metered != made)


if __name__ == "__main__":
    main()
