"""An agent with one tool in each framework. Each function runs it against the server at `url`."""

import asyncio

TASK = "Look up the order."
CLAUDE, GPT = "claude-sonnet-4-5", "gpt-4o"


def lookup(key: str) -> str:
    """Look a key up."""
    return f"The value of {key} is known."


def langgraph(url, api, stream):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    if api == "messages":
        model = ChatAnthropic(model=CLAUDE, base_url=url, api_key="dummy")
    else:
        responses = api == "responses"
        model = ChatOpenAI(
            model=GPT, base_url=url + "/v1", api_key="dummy", use_responses_api=responses
        )
    agent, task = create_agent(model, [lookup]), {"messages": [TASK]}
    return list(agent.stream(task, stream_mode="messages")) if stream else agent.invoke(task)


def pydantic_ai(url, api, stream, provider=None):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if api == "messages":
        model = AnthropicModel(CLAUDE, provider=AnthropicProvider(base_url=url, api_key="dummy"))
    else:
        kind = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
        model = kind(GPT, provider=OpenAIProvider(base_url=url + "/v1", api_key="dummy"))
    agent = Agent(model, tools=[lookup])
    if provider:
        agent.instrument = InstrumentationSettings(tracer_provider=provider)

    async def streamed():
        async with agent.run_stream(TASK) as result:
            return await result.get_output()

    return asyncio.run(streamed() if stream else agent.run(TASK))


def agents(url, api, stream, processors=()):
    import agents
    import openai

    agents.set_trace_processors(list(processors))  # in place of the one that uploads
    client = openai.AsyncOpenAI(base_url=url + "/v1", api_key="dummy")
    kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
    agent = agents.Agent("clerk", model=kind(GPT, client), tools=[agents.function_tool(lookup)])

    async def streamed():
        return [event async for event in agents.Runner.run_streamed(agent, TASK).stream_events()]

    return asyncio.run(streamed() if stream else agents.Runner.run(agent, TASK))
