"""A person approves each refund. Anything but "y" is a no, and the model is told."""

from connect import MODEL, connect

from agenttrace import Agent, Budget
from agenttrace.agent import Tool, ToolCall
from agenttrace.testing import call

ORDERS = {1042: {"item": "desk lamp", "paid_usd": 39, "status": "arrived broken"}}


def lookup_order(order_id: int) -> dict:
    """Look up an order."""
    return ORDERS[order_id]


def refund(order_id: int, usd: float) -> str:
    """Refund an order. This cannot be undone."""
    ORDERS[order_id]["status"] = "refunded"
    return f"Refunded ${usd:.2f}."


def ask_a_person(request: ToolCall) -> bool:
    return input(f"Allow {request.name} {request.input}? [y/N] ").strip().lower() == "y"


def script():
    yield call("lookup_order", {"order_id": 1042})
    yield call("refund", {"order_id": 1042, "usd": 39})
    refunded = ORDERS[1042]["status"] == "refunded"
    yield "Your $39 is on its way." if refunded else "Sorry, the refund was not approved."


agent = Agent(
    connect(script()),
    model=MODEL,
    name="refunds",
    tools=[lookup_order, Tool(refund, approve=ask_a_person, serial=True)],
    required_tools=["lookup_order"],
    budget=Budget(usd="0.25"),
    verbose=True,
)
print(agent.run("Order 1042 arrived broken. Please refund it.").text)
print("Order status:", ORDERS[1042]["status"])
