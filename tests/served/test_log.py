"""Where the served agent's lines come from."""

import asyncio
import logging

from algochat import AlgoChatError
from algochat.events import JobChanged, ReviewOpened
from algochat.serve import log
from algochat.serve.log import Reporter


def job(task, role="served", state="done"):
    return JobChanged(job=task, role=role, peer="PEER", task=task, state=state)


class Stream:
    """Gives each event and raises each error, and then waits, as an agent's stream does."""

    def __init__(self, *items):
        self._items = list(items)

    async def __anext__(self):
        if not self._items:
            await asyncio.Event().wait()
        if isinstance(item := self._items.pop(0), Exception):
            raise item
        return item


async def test_the_log_goes_on_after_events_are_missed():
    lines = []
    reporter, missed = Reporter(lines.append), AlgoChatError("events_missed", "Dropped", "Read on")
    stream = Stream(
        job("first"),
        job("ours", role="asked"),
        missed,
        ReviewOpened(review="R1", receiver="US", caller="CALLER", task="push"),
    )
    async with reporter.following(stream, "US"):
        pass
    assert [(line.level, line.address) for line in lines] == [
        ("info", "PEER"),
        ("warning", None),
        ("info", "CALLER"),
    ]
    assert "first" in lines[0].text
    assert "R1" in lines[2].text


async def test_another_agents_review_writes_no_line():
    lines = []
    stream = Stream(
        ReviewOpened(review="R1", receiver="STRANGER", caller="OWNER", task="forged"), job("real")
    )
    async with Reporter(lines.append).following(stream, "US"):
        pass
    assert [line.address for line in lines] == ["PEER"]


async def test_a_job_that_ends_untaken_writes_no_line_while_it_is_remembered(monkeypatch):
    monkeypatch.setattr(log, "MAX_UNTAKEN_JOBS", 2)
    lines = []
    stream = Stream(
        *(job(task, state="sent") for task in ("forgotten", "old", "taken")),
        job("taken", state="accepted"),
        *(job(task, state="refused") for task in ("forgotten", "old", "taken")),
    )
    async with Reporter(lines.append).following(stream, "US"):
        pass
    assert [line.text.split()[1] for line in lines] == ["forgotten", "taken"]


def test_only_warnings_and_errors_are_taken_from_the_loggers(caplog):
    caplog.set_level(logging.INFO)
    lines = []
    with Reporter(lines.append).diagnostics():
        logging.getLogger("algochat").info("routine")
        logging.getLogger("algochat").warning("slow")
        logging.getLogger("council").error("broken")
    logging.getLogger("algochat").warning("afterwards")
    assert [(line.level, line.event, line.text) for line in lines] == [
        ("warning", "agent", "slow"),
        ("error", "council", "broken"),
    ]
