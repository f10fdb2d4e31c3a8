"""A first agent: its four stages, and what it does when things go wrong."""

import anthropic
from connect import MODEL, connect

from agenttrace import Agent, Budget
from agenttrace.testing import call


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return a / b


def calculator(*script, **settings):
    return Agent(
        connect(script),
        model=MODEL,
        name="calculator",
        system="Use the tools for all arithmetic, even if you expect them to fail.",
        tools=[add, divide],
        **settings,
    )


def heading(text):
    print(f"\n== {text}", flush=True)


def show(result):
    run = result.run
    print(f"{result.outcome} on iteration {run.iterations}, for ${run.cost_usd}", flush=True)


def report(run):
    for finding in run.findings:
        print(f"{finding.kind}: {finding.message}", flush=True)


addition = call("add", {"a": 17, "b": 25})

heading("An addition goes through decide, call, observe and respond")
show(calculator(addition, "17 + 25 = 42.", verbose=True).run("What is 17 + 25?"))

heading("A tool's exception reaches the model")
agent = calculator(call("divide", {"a": 1, "b": 0}), "That is undefined.", verbose=True)
show(agent.run("What is 1 / 0?"))

heading("A question that needs no tool ends at once")
show(calculator("Paris.", verbose=True).run("What is the capital of France?"))

heading("A limit is a result, not an exception")
stopped = calculator(addition, budget=Budget(iterations=1), verbose=True).run("What is 17 + 25?")
show(stopped)

heading("A corrupted tool_use_id is reported")
stopped.messages[2]["content"][0]["tool_use_id"] = "toolu_wrong"
try:
    calculator().run(messages=stopped.messages)
except anthropic.BadRequestError as error:
    report(error.result.run)

heading("A constraint that is dropped from the history is reported")
agent = calculator("D'accord.", addition, "Cela fait 42.", "You are welcome.")
chat = agent.run("Always answer in French.")
chat = agent.run("What is 17 + 25?", messages=chat.messages)
report(agent.run("Thank you.", messages=chat.messages[2:]).run)
