"""A supervisor hands work to two agents at once. Its run holds their cost and its budget."""

from connect import MODEL, connect

from agenttrace import Agent, Budget
from agenttrace.testing import call


def stock_level(item: str) -> int:
    """How many of an item are in the warehouse."""
    return 12


def delivery_days(city: str) -> int:
    """How many days a delivery to a city takes."""
    return 3


warehouse = Agent(
    connect([call("stock_level", {"item": "desk lamp"}), "We have 12 desk lamps."]),
    model=MODEL,
    name="warehouse",
    tools=[stock_level],
    budget=Budget(iterations=5),
    verbose=True,
)
shipping = Agent(
    connect([call("delivery_days", {"city": "Lisbon"}), "Lisbon takes 3 days."]),
    model=MODEL,
    name="shipping",
    tools=[delivery_days],
    budget=Budget(iterations=5),
    verbose=True,
)
both = call("warehouse", {"task": "How many desk lamps do we have?"})
both += call("shipping", {"task": "How long does delivery to Lisbon take?"})
supervisor = Agent(
    connect([both, "Yes: we have 12 in stock, and delivery takes 3 days."]),
    model=MODEL,
    name="supervisor",
    tools=[
        warehouse.as_tool("Answers questions about stock."),
        shipping.as_tool("Answers questions about delivery."),
    ],
    budget=Budget(usd="0.50"),  # for all three together
    verbose=True,
)

result = supervisor.run("Can we get 10 desk lamps to Lisbon within a week?")
print(result.text)
print(f"{result.run.iterations} iterations across all agents, for ${result.run.cost_usd}")
