"""A hand-written loop that knows nothing of agenttrace, metered and held to a budget."""

from connect import MODEL, connect

import agenttrace
from agenttrace.testing import call

WEATHER = {
    "name": "get_weather",
    "description": "Today's weather in a city.",
    "input_schema": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def get_weather(city):
    return f"{city}: 9 degrees, with rain from noon."


def answer(client, question):
    messages = [{"role": "user", "content": question}]
    while True:
        reply = client.messages.create(
            model=MODEL, max_tokens=1024, tools=[WEATHER], messages=messages
        )
        if reply.stop_reason != "tool_use":
            return "".join(block.text for block in reply.content if block.type == "text")
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": get_weather(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})


client = connect([call("get_weather", {"city": "Oslo"}), "Yes, it will rain from noon."])

agenttrace.instrument()  # This line is enough. The run below adds a name and a budget.

with agenttrace.run("weather", budget=agenttrace.Budget(usd="0.10")) as run:
    print(answer(client, "Do I need an umbrella in Oslo today?"))
print(f"{run.outcome} after {run.iterations} iterations, for ${run.cost_usd}")
