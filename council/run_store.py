"""Saves what a chair needs after a crash and cannot read back from the room."""

import time

from pydantic import Field

from algochat import Agent, BadInput, Ticket
from council.rules.outcome import run_id
from council.rules.posts import Model, Result
from council.rules.stages import Plan


class SavedRun(Model):
    """What a chair needs to resume a run, or to read it again."""

    ticket: Ticket
    started: float = Field(default_factory=time.time)
    plan: Plan | None  # None once the run is over
    minds: dict[str, str]  # the label of each local seat's mind, by address
    result: Result | None = None  # saved before posting, so a summary is written only once

    @property
    def id(self) -> str:
        return run_id(self.ticket.address)


class RunStore:
    """The runs of one council, saved in a notebook of its chair."""

    def __init__(self, chair: Agent, council: str) -> None:
        self._council = council
        self._notebook = chair.notebook(f"council.chair.{council}")

    def keep(self, run: SavedRun, **changes: object) -> SavedRun:
        run = run.model_copy(update=changes)
        self._notebook[run.id] = run.model_dump_json().encode()
        return run

    def drop(self, run: SavedRun) -> None:
        self._notebook.pop(run.id, None)

    def find(self, id_: str | None, *, finished: bool) -> SavedRun:
        """The run whose id starts so, or else the newest, preferring one that is as `finished`."""
        runs = [SavedRun.model_validate_json(kept) for kept in self._notebook.values()]
        runs.sort(key=lambda run: ((run.plan is None) == finished, run.started), reverse=True)
        start = None if id_ is None else id_.strip().lower()
        found = runs[:1] if start is None else [r for r in runs if start and r.id.startswith(start)]
        if len(found) == 1:
            return found[0]
        message = f"This chair has no run of the council {self._council}"
        if runs:
            fix = f"Use one of: {', '.join(run.id for run in runs[:10])}"
            raise BadInput("no_run", f"{message} whose id alone starts so", fix)
        raise BadInput("no_run", message, "Use the agent, home and network that ran it")
