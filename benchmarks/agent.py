"""CPU time per iteration: the built-in Agent beside the SDK's tool runner with its tracing on.

    python benchmarks/agent.py

Each variant has a process of its own with a tracer provider, and they take turns. The model is
served by this process, so its time is in no figure. "Loop" is the time on the caller's
thread. "All" adds every other thread: tools and span export, and for the Agent its loop detection,
metrics and ledger. A ratio is the median over rounds, against the tool runner in the same round.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time

import agenttrace
from agenttrace.testing import ScriptedModel, call

MODEL = "claude-sonnet-4-6"
VARIANTS = (
    "runner",  # with its default, a history that the server holds
    "runner, no thread",  # sends the whole history, as the Agent does
    "runner, metered",  # the default runner under agenttrace
    "Agent",  # with the SDK's tracing on as well
    "Agent, one tracer",  # with that off, so that agenttrace makes the call's span
    "Agent, unmetered",  # AGENTTRACE_DISABLED: the loop alone, with the SDK's tracing
)
LOOPS = {"5 iterations": (5, 200), "20 iterations": (20, 2000), "100 iterations": (100, 2000)}


def make_loop(variant, url):
    import anthropic
    import httpx2

    client = anthropic.Anthropic(
        api_key="scripted", base_url=url, http_client=httpx2.Client(trust_env=False)
    )
    if variant == "Agent, one tracer":
        client = client.copy(open_telemetry=False)
    results = []

    def read_page(number: int) -> str:
        """Read a page of the report."""
        return results[number]

    if variant == "Agent, unmetered":
        os.environ["AGENTTRACE_DISABLED"] = "1"
    if variant == "runner, metered":
        agenttrace.wrap(client)
    if variant.startswith("Agent"):
        budget = agenttrace.Budget(iterations=1000)
        agent = agenttrace.Agent(client, model=MODEL, tools=[read_page], budget=budget)

        def loop():
            assert agent.run("Read the report.").text == "Done"

        return loop, results

    tools = [anthropic.beta_tool(read_page)]
    options = {"thread": False} if "thread" in variant else {}

    def loop():
        task = [{"role": "user", "content": "Read the report."}]
        runner = client.beta.messages.tool_runner(
            model=MODEL, max_tokens=8192, tools=tools, messages=task, **options
        )
        assert runner.until_done().content[0].text == "Done"

    return loop, results


def worker(variant, url, pipe):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class Counter(SpanExporter):
        spans = 0

        def export(self, spans):
            self.spans += len(spans)
            return SpanExportResult.SUCCESS

    provider, counter = TracerProvider(), Counter()
    provider.add_span_processor(BatchSpanProcessor(counter))
    trace.set_tracer_provider(provider)
    loop, results = make_loop(variant, url)
    while job := pipe.recv():
        results[:], runs = job
        counter.spans, loop_start, start = 0, time.thread_time(), time.process_time()
        for _ in range(runs):
            loop()
        in_loop = time.thread_time() - loop_start
        agenttrace.flush()
        provider.force_flush()
        spent = in_loop, time.process_time() - start
        assert counter.spans >= runs * len(results), "tracing is off"
        pipe.send(spent)


def pages(count, chars):
    words = random.Random(0)
    vocabulary = ["".join(words.choices("etaoinshrdlu", k=6)) for _ in range(5000)]
    return [" ".join(words.choices(vocabulary, k=chars // 7)) for _ in range(count)]


def report(name, times):
    for column, measure in enumerate(("loop", "all")):
        row = f"{name:<33}{measure:<5}"
        for variant in VARIANTS:
            own, base = ([t[column] for t in times[v][1:]] for v in (variant, VARIANTS[0]))
            ratio = statistics.median(a / b for a, b in zip(own, base, strict=True))
            row += f"{f'{statistics.median(own) * 1e6:,.0f} ({ratio:.2f})':>19}"
        print(row, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    turns = []
    model = ScriptedModel(lambda body: turns.pop(0))
    context = multiprocessing.get_context("spawn")
    with model.serve() as url, tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTTRACE_LEDGER"] = os.path.join(folder, "ledger.db")
        pipes, workers = {}, []
        for variant in VARIANTS:
            pipes[variant], theirs = context.Pipe()
            workers.append(context.Process(target=worker, args=(variant, url, theirs), daemon=True))
            workers[-1].start()
            theirs.close()
        print(f"{'µs an iteration (ratio)':<38}" + "".join(f"{v:>19}" for v in VARIANTS))
        for name, (iterations, chars) in LOOPS.items():
            runs, results = 100 // iterations, pages(iterations - 1, chars)
            times = {variant: [] for variant in VARIANTS}
            for number in range(rounds + 1):  # The first round warms up.
                for variant in random.Random(number).sample(VARIANTS, len(VARIANTS)):
                    calls = [call("read_page", {"number": n}) for n in range(iterations - 1)]
                    turns[:] = [*calls, "Done"] * runs
                    pipes[variant].send((results, runs))
                    times[variant].append([t / (runs * iterations) for t in pipes[variant].recv()])
                    model.requests.clear()
            report(f"{name}, {chars} B results", times)
        for pipe, process in zip(pipes.values(), workers, strict=True):
            pipe.send(None)
            process.join()


if __name__ == "__main__":
    main()
