"""A loop on LiteLLM, which calls Anthropic's API with its own HTTP client."""

import sys

import litellm

function = {"name": "lookup", "parameters": {"type": "object", "properties": {}}}
messages = [{"role": "user", "content": "Look up the order."}]
while True:
    tools = [{"type": "function", "function": function}]
    said = litellm.completion(sys.argv[1], messages, tools=tools).choices[0].message
    if not said.tool_calls:
        break
    asked = said.tool_calls[0].id
    messages += [said, {"role": "tool", "tool_call_id": asked, "content": f"Found {asked}."}]
