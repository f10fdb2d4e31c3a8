"""An agent that knows nothing of agenttrace. The tests run it, or import it into a program."""

import sys

import anthropic

ASK = {"model": "claude-sonnet-4-6", "max_tokens": 100}
TOOLS = [{"name": "lookup", "input_schema": {"type": "object"}}]


def loop(steps=1):
    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": str(steps)}]
    while True:
        reply = client.messages.create(**ASK, tools=TOOLS, messages=messages)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id}
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": [result | {"content": f"row {reply.id}"}]})


def open_stream():
    messages = [{"role": "user", "content": "0"}]
    stream = anthropic.Anthropic().messages.create(**ASK, messages=messages, stream=True)
    next(stream)
    return stream


if __name__ == "__main__":
    print(loop(*map(int, sys.argv[1:])))
