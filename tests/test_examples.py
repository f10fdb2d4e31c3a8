import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
STAGES = ["decide  tool_use", "call    add", "observe add -> 42", "respond 17 + 25 = 42."]
MISHAPS = ["failed: ZeroDivisionError", "completed on iteration 1,", "Stopped before finishing"]
CASES = [
    ("first_agent", "", [*STAGES, *MISHAPS, "unmatched_tool_result: ", "history_dropped: "]),
    ("approval", "y\n", ["Order status: refunded"]),
    ("approval", "", ["Sorry, the refund was not approved", "Order status: arrived broken"]),
    ("supervisor", "", ["warehouse -> We have 12", "6 iterations across all agents, for $0.00"]),
    ("own_loop", "", ["completed after 2 iterations, for $0.00"]),
]


@pytest.mark.parametrize(("name", "typed", "expected"), CASES)
def test_example(name, typed, expected):
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"],
        input=typed,
        capture_output=True,
        text=True,
        env=os.environ | {"AGENTTRACE_LEDGER": "off"},
    )
    assert done.returncode == 0, done.stderr
    for text in expected:
        assert text in done.stdout + done.stderr


def test_every_example_is_run():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {"connect", *(c[0] for c in CASES)}
