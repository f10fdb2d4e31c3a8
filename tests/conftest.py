import os
from pathlib import Path

import pytest
from hypothesis import settings

from agenttrace.core import guard

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"
FOREIGN = ("ANTHROPIC_", "OPENAI_", "AZURE_", "AWS_", "CLAUDE", "OTEL_", "AGENTTRACE_")

for name in [name for name in os.environ if name.startswith(FOREIGN)]:
    del os.environ[name]


def missing(what):
    """Skip a test whose server or program is absent, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


@pytest.fixture
def shared():
    """The folder of outside test data beside the project."""
    if not SHARED.is_dir():
        pytest.skip("the outside test data is absent")
    return SHARED


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """Faults that agenttrace swallowed. They fail a test unless it clears the list."""
    monkeypatch.setattr(guard, "faults", [])
    monkeypatch.setattr(guard, "_said", set())
    yield guard.faults
    if guard.faults:
        raise guard.faults[0]
