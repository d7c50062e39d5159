import pytest

from algochat.agent.grants import checks
from algochat.agent.tasks import reporter
from tests.jobs.crew import Crew


@pytest.fixture
def prompt(monkeypatch):
    """Every job counts as slow, so that no test waits for seconds."""
    monkeypatch.setattr(reporter, "QUIET_SECONDS", 0)
    monkeypatch.setattr(reporter, "AGE_SHARE", 0)
    monkeypatch.setattr(reporter, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(checks, "UNWATCHED_SECONDS", 0)


@pytest.fixture
async def crew(start, prompt):
    return Crew(*[await start(name) for name in ("ada", "lead", "worker")])
