"""Many runs with the collector down: does memory level off, and is the ledger the bill?

`python benchmarks/soak.py [RUNS]`. A tenth of the runs are abandoned in mid-loop, a tenth have
100 KB prompts, and each has a tag and a tool name of its own. Needs Linux, for the memory figure.
"""

import logging
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

import prometheus_client

import agenttrace
from agenttrace.core.money import usd
from agenttrace.ledger import queries
from agenttrace.testing import ScriptedModel, call


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def script(body):
    first, *rest = body["messages"]
    return "Done" if rest else call(f"tool_{first['content'][:8]}")


def converse(client, number, abandon):
    messages = [{"role": "user", "content": f"{number:08}" + "x" * 100_000 * (number % 10 == 5)}]
    request = {"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": messages}
    reply = client.messages.create(**request)
    if not abandon:
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "ok"}
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]
        client.messages.create(**request)


def main(runs, ledger):
    logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)  # It reports each failed export.
    with socket.socket() as closed:  # bound and not listening, so connections are refused
        closed.bind(("127.0.0.1", 0))
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        agenttrace.configure(ledger=ledger, budget=agenttrace.Budget(usd=1), idle_seconds=20)
        model = ScriptedModel(script)
        client = agenttrace.wrap(model.client())
        for number in range(1, runs + 1):
            if number % 10:
                with agenttrace.run("soak", tags={"customer": number}):
                    converse(client, number, abandon=False)
            else:
                converse(client, number, abandon=True)
            model.requests.clear()
            if number % (runs // 10) == 0:
                print(f"{number:>7} runs  {resident_mb()} MB", flush=True)
        time.sleep(21)
        agenttrace.flush(30)
    stored = queries.total(ledger, queries.Filter())
    samples = [s for family in prometheus_client.REGISTRY.collect() for s in family.samples]
    counted = sum(s.value for s in samples if s.name == "agenttrace_cost_usd_total")
    print(f"bill ${model.bill}, ledger ${usd(stored.cost)}, counter ${counted:.6f}")
    print(f"{queries.count_runs(ledger, queries.Filter())} runs stored, {len(samples)} series")
    return usd(stored.cost) != model.bill


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100_000, f"{folder}/ledger.db"))
