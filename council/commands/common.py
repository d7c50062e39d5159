"""What the chair's commands share: the council's file, the live view, and the files written."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from algochat import Agent, BadInput
from algochat.cli import Context, read_config, read_text, write_text
from council.chair import MAX_MATERIAL_BYTES, Council
from council.commands.results import Decided
from council.config import CouncilFile
from council.display import LiveView
from council.files import check_writable, read_diff
from council.mind import Mind
from council.report import render_report
from council.transcript import Transcript

_FIRST_CHAIR = "chair"  # in a home that has no agent yet


class ChairCommand:
    """One command that chairs a council, from reading its file to writing the transcript."""

    def __init__(self, context: Context, config: Path) -> None:
        self._context = context
        self._config = config
        self.settings = read_config(config, CouncilFile)
        self._minds: dict[str, Mind] = {}

    def question(self, given: str | None) -> str:
        if question := self.settings.question if given is None else given:
            return question
        fix = "Give it after the file's name, or as `question` in the file"
        raise BadInput("usage", "There is no question", fix)

    def check_outputs(
        self, transcript: Path | None, report: Path | None, *read: Path | None
    ) -> None:
        check_writable(
            transcript or self._default_path("run"), "the transcript", self._config, *read
        )
        if report:
            check_writable(report, "the report", self._config, transcript, *read)

    async def open(self, *, with_minds: bool = True) -> Council:
        """Build the council. Without minds it can only be priced, and needs no model's key."""
        directory = self._config.parent
        if with_minds:
            self._minds = self.settings.minds(directory)
        grant, chair = self.settings.read_grant(directory), await self._start_chair()
        return self.settings.council(
            chair, self._minds, grant, lambda who: self._context.resolve(chair, who)
        )

    @contextmanager
    def live_view(self) -> Iterator[LiveView]:
        """Show the run's progress. If a person holds a seat, hide the spinner and the names."""
        context = self._context
        prompts = any(getattr(mind, "interactive", False) for mind in self._minds.values())
        with nullcontext(None) if prompts else context.progress("Checking the seats") as status:
            view = LiveView(context, status, quiet=prompts)
            try:
                yield view
            except BaseException:
                if view.run:
                    resume = f"algochat council resume {shlex.quote(str(self._config))}"
                    context.say(f"The run is cut off. To go on with it: {resume} --run {view.run}")
                raise

    def save(self, held: Transcript, transcript: Path | None, report: Path | None) -> Decided:
        outcome = held.outcome
        transcript = transcript or self._default_path(outcome.run)
        write_text(transcript, held.to_json())
        if report:
            write_text(report, render_report(held))
        accept = [option for option in self.settings.accept if option in outcome.options]
        accepted = outcome.verdict is not None and (
            not outcome.options or outcome.verdict in (accept or outcome.options[:1])
        )
        return Decided(
            verdict=outcome.verdict,
            accepted=accepted,
            partial=outcome.partial,
            dissent=outcome.dissent,
            run=outcome.run,
            transcript=str(transcript),
            report=str(report) if report else None,
            outcome=outcome,
        )

    def _default_path(self, run: str) -> Path:
        return self._config.with_name(f"{self.settings.name}-{run}.json")

    async def _start_chair(self) -> Agent:
        context = self._context
        if self.settings.chair and not context.name:
            return await context.start(self.settings.chair)
        return await context.start(None if context.name or context.addresses() else _FIRST_CHAIR)


def only_one(**given: object) -> None:
    if len(names := [f"--{name}" for name, value in given.items() if value is not None]) > 1:
        raise BadInput("usage", f"{' and '.join(names)} do not go together", "Give one of them")


def read_material(file: Path | None, diff: Path | None, text: str | None) -> str | None:
    only_one(file=file, diff=diff, material=text)
    if file and not (text := read_text(file, "the material", MAX_MATERIAL_BYTES)).strip():
        raise BadInput("bad_file", "The material is empty", "Give a file with something in it")
    return read_diff(diff) if diff else text
