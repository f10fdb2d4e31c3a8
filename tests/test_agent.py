"""The loop, run through both `Agent` and `AsyncAgent`."""

import asyncio
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
from datetime import date

import anthropic
import pydantic
import pytest

import agenttrace
from agenttrace import Budget
from agenttrace.agent import Agent, AsyncAgent, Tool
from agenttrace.testing import ScriptedModel, Turn, call, fail, say

MODEL = "claude-sonnet-4-5"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def counting():
    return (call("add", {"a": n, "b": 1000 * n}) for n in itertools.count(1))


class Rig:
    """An agent on a scripted model, behind one blocking face."""

    def __init__(self, is_async, script, context_window=None, client=None, **settings):
        self.model = model = ScriptedModel(script, context_window=context_window)
        connect, kind = (model.async_client, AsyncAgent) if is_async else (model.client, Agent)
        self.agent = kind(connect(**client or {}), model=MODEL, **{"tools": [add]} | settings)

    def run(self, task="Do it.", **options):
        result = self.agent.run(task, **options)
        result = asyncio.run(result) if asyncio.iscoroutine(result) else result
        assert result.outcome == result.run.outcome
        assert_resumable(result.messages)
        return result

    def results(self, request=-1):
        """The latest tool results that the model was sent."""
        for message in reversed(self.model.requests[request]["messages"]):
            if message["content"][0]["type"] == "tool_result":
                return [(b["content"], b.get("is_error", False)) for b in message["content"]]
        return []


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def rig(request):
    return lambda *args, **settings: Rig(request.param, *args, **settings)


def assert_resumable(messages):
    saved = json.loads(json.dumps(messages))
    assert saved == messages
    assert all(message["content"] for message in saved)
    ScriptedModel([]).client().messages.count_tokens(model=MODEL, messages=saved)


def kinds(run):
    return {finding.kind for finding in run.findings}


def test_an_addition_shows_the_four_stages_in_the_log(rig, capsys):
    it = rig([call("add", {"a": 2, "b": 3}), "It is 5.\x1b[2J"], verbose=True)
    result = it.run("What is 2 + 3?")
    assert capsys.readouterr().err.splitlines() == [
        "[agent 1] decide  tool_use",
        '[agent 1] call    add {"a": 2, "b": 3}',
        "[agent 1] observe add -> 5",
        "[agent 2] decide  end_turn",
        r"[agent 2] respond It is 5.\x1b[2J",
    ]
    assert (result.outcome, result.run.findings) == ("completed", [])
    assert result.run.cost_usd == it.model.bill > 0


def test_a_question_that_needs_no_tool_ends_on_iteration_one(rig):
    result = rig(["Paris."]).run("What is the capital of France?")
    assert (result.text, result.outcome, result.run.iterations) == ("Paris.", "completed", 1)


def test_text_and_stages_are_streamed(rig):
    events, answer = [], "The sum of the two numbers is five."
    result = rig([call("add", {"a": 2, "b": 3}), answer]).run(on_event=events.append)
    stages = [kind for kind, _ in itertools.groupby(event.kind for event in events)]
    assert stages == ["decide", "call", "observe", "text", "decide", "respond"]
    fragments = [event.text for event in events if event.kind == "text"]
    assert len(fragments) > 1 and "".join(fragments) == answer
    assert result.messages[-1]["content"] == [{"type": "text", "text": answer}]


@pytest.mark.parametrize("max_tokens", [1000, 64_000], ids=["whole", "streamed"])
def test_a_paused_turn_goes_on_with_all_its_content(rig, max_tokens):
    novel = {"type": "hologram", "depth": {"layers": [1, None]}}
    paused = say("Searching.", thinking="Hm.", blocks=[novel], stop_reason="pause_turn")
    it = rig([paused, "Found."], max_tokens=max_tokens)
    assert it.run().text == "Found."
    assert it.model.requests[1]["messages"][-1]["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "scripted"},
        novel,
        {"type": "text", "text": "Searching."},
    ]


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded", "refusal"])
def test_a_reply_that_is_cut_off_is_not_a_success(rig, reason):
    result = rig([say("Half an", stop_reason=reason)]).run()
    assert result.outcome == "unfinished"
    assert result.text.startswith("Half an") and reason in result.text


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "schema_enforcement_failed"])
def test_a_call_in_a_broken_reply_does_not_run(rig, reason):
    result = rig([call("add", {"a": 1, "b": 1}, stop_reason=reason), "Done"]).run()
    assert result.messages[2]["content"][0]["is_error"]
    assert result.outcome == ("completed" if reason == "max_tokens" else "unfinished")


def test_an_empty_reply_stays_out_of_the_history(rig):
    assert len(rig([Turn()]).run().messages) == 1


# Tools


def test_no_tool_failure_escapes(rig):
    release = threading.Event()

    def broken():
        raise KeyError("order 7")

    def quits():
        sys.exit(2)

    async def cancelled():
        raise asyncio.CancelledError

    def hangs():
        release.wait()

    calls = call("broken") + call("quits") + call("cancelled") + call("hangs") + call("absent")
    calls += call("add", {"a": "two"}) + call("add", [1])
    it = rig([calls, "Sorry."], tools=[broken, quits, cancelled, Tool(hangs, timeout=0.05), add])
    result = it.run()
    release.set()
    complaints = ["KeyError: 'order 7'", "SystemExit", "Cancelled", "timed out after 0.05 s"]
    complaints += ["no tool named 'absent'", "Invalid arguments for function add: ", "JSON object"]
    for (content, is_error), complaint in zip(it.results(), complaints, strict=True):
        assert is_error and complaint in content
    assert result.outcome == "completed" and "swallowed_error" not in kinds(result.run)


def test_an_async_tool_that_times_out_is_cancelled(rig):
    cancelled = threading.Event()

    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    rig([call("slow"), "Sorry."], tools=[Tool(slow, timeout=0.05)]).run()
    assert cancelled.wait(10)


def test_tools_run_in_parallel_and_answer_in_order(rig):
    second_done = threading.Event()

    def first():
        return f"saw the second: {second_done.wait(10)}"

    async def second():
        second_done.set()
        return "second"

    it = rig([call("first") + call("second"), "Done"], tools=[first, second])
    it.run()
    assert it.results() == [("saw the second: True", False), ("second", False)]


def test_a_serial_tool_runs_alone(rig):
    order = []

    async def read():
        order.append("in")
        await asyncio.sleep(0.02)
        order.append("out")

    def write():
        order.append("write")

    script = [call("read") + call("write") + call("read"), "Done"]
    rig(script, tools=[read, Tool(write, serial=True)]).run()
    assert order == ["in", "out", "write", "in", "out"]


def test_a_serial_tool_with_no_timeout_stays_on_the_callers_thread():
    def where():
        return threading.get_ident()

    it = Rig(False, [call("where"), "Done"], tools=[Tool(where, serial=True, timeout=None)])
    it.run()
    assert it.results() == [(str(where()), False)]


def test_a_tool_that_is_already_traced_has_one_span(rig, spans):
    rig([call("add", {"a": 1, "b": 1}), "2"], tools=[agenttrace.tool(add)]).run()
    assert [span.name for span in spans()].count("execute_tool add") == 1


class Order(pydantic.BaseModel):
    due: date


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (Order(due=date(2027, 1, 2)), '{"due":"2027-01-02"}'),
        ([IMAGE], [IMAGE]),
        ([{"type": "image", "source": "a.png"}], '[{"type":"image","source":"a.png"}]'),
        ("bad \udc80 byte", "bad ? byte"),
        (0, "0"),
    ],
)
def test_results_of_any_type_reach_the_model(value, content):
    it = Rig(False, [call("get"), "Done"], tools=[Tool(lambda: value, name="get")])
    it.run()
    assert it.results() == [(content, False)]


def test_arguments_are_parsed_and_the_history_is_safe_from_the_tool(rig):
    @anthropic.beta_tool
    def ship(order: Order, notes: object):
        notes.clear()
        return order.due.year

    input = {"order": {"due": "2027-01-02"}, "notes": {"fragile": None}}
    it = rig([call("ship", input), "Done", "Again"], tools=[ship])
    resumed = it.run("More.", messages=it.run().messages)
    assert it.results() == [("2027", False)]
    assert resumed.messages[1]["content"][0]["input"] == input


async def approve_later(call):
    return call.input["a"] == 1


@pytest.mark.parametrize(
    ("approve", "runs"),
    [
        (lambda call: True, True),
        (approve_later, True),
        (lambda call: approve_later(call), True),
        (lambda call: False, False),
        (lambda call: "no", False),
        (lambda call: 1 / 0, False),
    ],
)
def test_only_a_clear_yes_approves(rig, approve, runs):
    it = rig([call("add", {"a": 1, "b": 1}), "Done"], tools=[Tool(add, approve=approve)])
    it.run()
    ((content, is_error),) = it.results()
    assert (content == "2", "not approved" in content, is_error) == (runs, not runs, not runs)


# Endings


def test_a_limit_of_one_iteration_stops_with_the_safety_message_and_resumes(rig):
    it = rig([call("add", {"a": 2, "b": 3}), "5"], budget=Budget(iterations=1))
    stopped = it.run()
    assert (stopped.outcome, len(it.model.requests)) == ("budget_exceeded", 1)
    assert "Stopped before finishing" in stopped.text and "iterations limit" in stopped.text
    assert it.run(None, messages=stopped.messages).text == "5"
    assert it.results() == [("5", False)]


def test_there_is_always_an_iteration_limit(rig):
    it = rig(counting(), budget=Budget(usd=5), on_runaway="alert")
    assert (it.run().outcome, len(it.model.requests)) == ("budget_exceeded", 20)


def test_the_limit_holds_with_tracing_disabled():
    program = f"""
from agenttrace import Agent
from agenttrace.testing import ScriptedModel, call
model = ScriptedModel(lambda body: call("ping"))
def ping(): return "pong"
result = Agent(model.client(), model={MODEL!r}, tools=[ping]).run("Go")
print(result.outcome, len(model.requests), result.messages[2]["content"][0]["content"])
"""
    env = os.environ | {"AGENTTRACE_DISABLED": "1", "AGENTTRACE_LEDGER": "off"}
    output = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert output.split() == ["budget_exceeded", "20", "pong"]


def test_the_configured_budget_is_the_default(rig):
    agenttrace.configure(budget=Budget(usd="0.005"))
    it = rig(counting())
    assert "usd limit" in it.run().text
    assert 0 < it.model.bill <= 0.005


def test_wrapping_up_gives_a_best_effort_and_says_so(rig):
    result = rig(counting(), budget=Budget(iterations=3, wrap_up=True)).run()
    assert result.outcome == "budget_exceeded"
    assert result.text.startswith("This is my best answer") and "Stopped" in result.text


def test_cancel_does_not_wait_for_tools_and_keeps_what_finished(rig):
    release = threading.Event()

    def hangs():
        it.agent.cancel()
        release.wait()

    adds = call("add", {"a": 1, "b": 1})
    it = rig([adds + call("hangs") + adds], tools=[add, Tool(hangs, serial=True)])
    result = it.run()
    release.set()
    done, abandoned, skipped = (block["content"] for block in result.messages[-1]["content"])
    assert (result.outcome, done) == ("interrupted", "2")
    assert "during this call" in abandoned and "before this call ran" in skipped


def test_cancel_closes_a_stream(rig):
    it = rig(["word " * 1000])
    assert it.run(on_event=lambda event: it.agent.cancel()).outcome == "interrupted"
    assert it.model.usage.output < 20


def test_ctrl_c_is_a_result():
    def presses_ctrl_c():
        signal.raise_signal(signal.SIGINT)

    result = Rig(False, [call("presses_ctrl_c")], tools=[presses_ctrl_c]).run()
    assert result.outcome == "interrupted" and "interrupted" in result.text


async def test_a_cancelled_task_stays_cancelled_and_keeps_its_work():
    async def slow():
        task.cancel()
        await asyncio.sleep(60)

    task = asyncio.create_task(Rig(True, [call("slow")], tools=[slow]).agent.run("Go"))
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    assert caught.value.result.run.outcome == "interrupted"
    assert_resumable(caught.value.result.messages)


def test_an_api_error_is_raised_with_the_work_so_far(rig):
    it = rig([call("add", {"a": 2, "b": 3}), fail(401), "5"])
    with pytest.raises(anthropic.AuthenticationError) as caught:
        it.run()
    assert caught.value.result.run.outcome == "error"
    assert it.run(None, messages=caught.value.result.messages).text == "5"


# The four common failures


@pytest.mark.parametrize("nothing", [None, " ", [], {}])
def test_an_empty_result_is_put_into_words(nothing):
    it = Rig(False, [call("find"), "None."], tools=[Tool(lambda: nothing, name="find")])
    it.run()
    assert "returned nothing" in it.results()[0][0]


def test_a_runaway_is_nudged_and_then_stopped(rig):
    it = rig(itertools.repeat(call("add", {"a": 1, "b": 1})))
    result = it.run()
    assert result.outcome == "runaway" and "Stopped" in result.text


def test_a_long_result_is_cut_and_can_be_read_to_its_end(rig):
    text = "".join(f"{n:05}" for n in range(50))
    pages = [call("read_more", {"result_id": "t1", "offset": n}) for n in (100, 200, 300)]
    tools = [Tool(lambda: text, name="dump")]
    it = rig([call("dump", id="t1"), *pages, "Done"], tools=tools, max_result_chars=100)
    it.run()
    first, second, last = (it.results(n)[0][0] for n in (1, 2, 3))
    assert 'result_id="t1" and offset=100' in first
    assert first[:100] + second[:100] + last == text
    assert it.results() == [("t1 has only 250 characters.", True)]


def page(number: int) -> str:
    """Read a page."""
    return random.Random(number).randbytes(25_000).hex(" ", 3)[:50_000]


def reader(pages, at_once=1):
    numbers = iter(range(pages))

    def script(body):
        if body.get("tool_choice") == {"type": "none"}:
            return "I have read many pages."
        calls = [call("page", {"number": n}) for n in itertools.islice(numbers, at_once)]
        return sum(calls, Turn(thinking="Next.")) if calls else "Done"

    return script


def test_two_hundred_long_results_stay_within_the_context_and_keep_the_task():
    task, system = "Read every page. Never mention prices.", "You are a careful reader."
    budget = Budget(iterations=250, context_tokens=100_000)
    it = Rig(False, reader(200), 100_000, tools=[page], system=system, budget=budget)
    result = it.run(task)
    assert (result.text, result.run.cost_usd) == ("Done", it.model.bill)
    assert 201 < result.run.iterations == len(it.model.requests) < 225
    for request in it.model.requests:
        assert request["messages"][0]["content"][0]["text"] == task
        assert request["system"][0]["text"] == system
    assert "I have read many pages." in json.dumps(it.model.requests[-1])
    assert not kinds(result.run) & {"history_dropped", "unmatched_tool_result", "runaway"}


def test_many_long_results_at_once_fit_too(rig):
    it = rig(reader(120, at_once=20), 20_000, tools=[page], budget=Budget(context_tokens=20_000))
    assert it.run().outcome == "completed"


def test_a_prompt_refused_as_too_long_is_summarised_without_stale_thinking(rig):
    it = rig(reader(3), 14_000, tools=[page])
    chat = [{"role": "user", "content": "Be brief."}, {"role": "assistant", "content": "OK."}]
    result = it.run("Read.", messages=chat)
    first, task, summary, kept, *_ = result.messages
    assert [m["content"][0]["text"] for m in (first, task)] == ["Be brief.", "Read."]
    assert "many pages" in summary["content"][0]["text"]
    assert [block["type"] for block in kept["content"]] == ["tool_use"]


def test_a_task_that_fills_the_context_is_not_summarised_in_vain(rig):
    script = [*itertools.islice(counting(), 5), "Done"]
    it = rig(script, budget=Budget(context_tokens=10_000))
    assert (it.run("word " * 6500).text, len(it.model.requests)) == ("Done", 6)


def test_thinking_that_the_api_refuses_is_dropped(rig):
    refusal = fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    it = rig([call("add", {"a": 1, "b": 1}, thinking="Hm."), refusal, "2"])
    assert it.run().text == "2"
    assert "Hm." not in json.dumps(it.model.requests[-1])


def test_the_goal_is_restated_without_breaking_the_cache(rig):
    it = rig(reader(15), tools=[page], system="Be exact. " * 500, max_result_chars=500)
    result = it.run("Read the ledger.")
    assert json.dumps(result.messages).count("Read the ledger.") == 2
    assert "cache_control" not in json.dumps(result.messages)
    whole = it.model.client().messages.count_tokens(
        **{key: it.model.requests[-1][key] for key in ("model", "system", "tools", "messages")}
    )
    assert (it.model.usage.input, it.model.usage.cache_write) == (0, whole.input_tokens)


def test_an_early_answer_is_sent_back_once(rig):
    mended = rig(["Surely 6.", call("add", {"a": 2, "b": 3}), "5"], required_tools=["add"]).run()
    assert (mended.text, kinds(mended.run)) == ("5", set())
    stubborn = rig(["Surely 6.", "Still 6."], required_tools=["add"]).run()
    assert (stubborn.text, kinds(stubborn.run)) == ("Still 6.", {"unverified_answer"})


def test_a_corrupted_tool_use_id_is_reported(rig):
    it = rig([call("add", {"a": 2, "b": 3})], budget=Budget(iterations=1))
    messages = it.run().messages
    messages[-1]["content"][0]["tool_use_id"] = "toolu_wrong"
    with pytest.raises(anthropic.BadRequestError) as caught:
        it.run(None, messages=messages)
    assert "unmatched_tool_result" in kinds(caught.value.result.run)


def test_a_dropped_constraint_is_reported(rig):
    it = rig(["Understood.", call("add", {"a": 2, "b": 3}), "Cinq.", "Ten."])
    chat = it.run("What is 2 + 3?", messages=it.run("Always answer in French.").messages)
    assert "history_dropped" in kinds(it.run("Double it.", messages=chat.messages[2:]).run)


# Workers


def test_a_supervisors_run_holds_its_workers(rig, spans):
    worker = rig([call("add", {"a": 2, "b": 3}), "5"], name="adder")
    boss = rig([call("adder", {"task": "2 + 3"}), "Five"], tools=[worker.agent.as_tool("Adds.")])
    run = boss.run().run
    by_id = {span.context.span_id: span for span in spans()}
    (inner,) = (span for span in by_id.values() if span.name == "execute_tool add")
    path = [inner]
    while path[-1].parent:
        path.append(by_id[path[-1].parent.span_id])
    assert [span.name for span in reversed(path)] == [
        *("invoke_agent agent", "iteration 1", "execute_tool adder"),
        *("invoke_agent adder", "iteration 1", "execute_tool add"),
    ]
    assert boss.results() == [("5", False)]
    assert (run.iterations, run.cost_usd) == (4, boss.model.bill + worker.model.bill)


def test_a_worker_cannot_outspend_its_supervisor(rig):
    worker = rig(counting(), name="adder")
    tools = [worker.agent.as_tool("Adds.")]
    boss = rig([call("adder", {"task": "Count."})], tools=tools, budget=Budget(usd="0.005"))
    result = boss.run()
    assert result.outcome == "budget_exceeded" and result.messages[-1]["content"][0]["is_error"]
    assert 0 < worker.model.bill <= 0.005 - float(boss.model.bill)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tools": [add, add]}, "'add' is taken"),
        ({"tools": [lambda: 1]}, "name takes letters"),
        ({"tools": ["add"]}, "must be a function"),
        ({"tools": [{"name": "add", "input_schema": {}}]}, "needs a function"),
        ({"required_tools": ["subtract"]}, "subtract"),
        ({"params": {"stream": True}}, "cannot hold stream"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Rig(False, [], **settings)


def test_a_run_needs_a_task_and_a_fitting_client():
    with pytest.raises(ValueError, match="Give the agent a task"):
        Rig(False, []).run("")
    with pytest.raises(TypeError, match="AsyncAgent an async one"):
        Agent(ScriptedModel([]).async_client(), model=MODEL)
