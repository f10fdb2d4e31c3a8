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


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server, with `new_database()`, `url()`, `kill()` and `start()`."""
    from postgres_server import Postgres, postgres_programs

    if not postgres_programs():
        missing("PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_url(request, tmp_path, monkeypatch):
    """The location of a ledger that does not exist yet, on each database in turn."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))  # for the spool
    if request.param == "sqlite":
        return str(tmp_path / "ledger.db")
    return request.getfixturevalue("postgres").new_database()
