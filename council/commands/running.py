"""The commands that chair a council, or price a run."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from algochat.cli import Common, Input, Result

File = Annotated[Path | None, Input]
Options = Annotated[list[str] | None, Parameter(name="--option", negative=())]


async def run(
    config: Path,
    question: str | None = None,
    /,
    *,
    file: File = None,
    diff: File = None,
    material: str | None = None,
    options: Options = None,
    transcript: Path | None = None,
    report: Path | None = None,
    context: Common,
) -> Result:
    """Put a question to a council, and keep its transcript.

    The exit status is 0 for an accepted verdict, 5 for any other and 6 for no decision.

    Args:
        config: The council's TOML file.
        question: What to ask, if it is not the file's `question`.
        file: A text file for the seats to read, or - for standard input.
        diff: A unified diff for the seats to review, or - for standard input.
        material: Text for the seats to read.
        options: One of the choices, in place of the file's `options`. Give it once for each.
        transcript: Where to keep the transcript. By default it is beside the TOML file.
        report: Also write an HTML report here.
    """
    from council.commands.common import ChairCommand, read_material

    command = ChairCommand(context, config)
    question = command.question(question)
    command.check_outputs(transcript, report, file, diff)
    given = read_material(file, diff, material)
    council, settings = await command.open(), command.settings
    with command.live_view() as view:
        held = await council.decide(
            question,
            options=options or settings.options,
            material=given or "",
            rule=settings.rule,
            watch=view.stage,
            progress=view.post,
        )
    return command.save(held, transcript, report)


async def resume(
    config: Path = Path("council.toml"),
    /,
    *,
    run: str | None = None,
    transcript: Path | None = None,
    report: Path | None = None,
    context: Common,
) -> Result:
    """Go on with a run whose chair was stopped or killed, from where the chain has it.

    No finished call to a model is made again. With --run, one that is over gives its transcript.

    Args:
        config: The council's TOML file.
        run: The run's id. By default it is the newest that is not over.
        transcript: Where to keep the transcript. By default it is beside the TOML file.
        report: Also write an HTML report here.
    """
    from council.commands.common import ChairCommand

    command = ChairCommand(context, config)
    command.check_outputs(transcript, report)
    council = await command.open()
    with command.live_view() as view:
        held = await council.resume(run, watch=view.stage, progress=view.post)
    return command.save(held, transcript, report)


async def follow_up(
    config: Path,
    question: str,
    /,
    *,
    run: str | None = None,
    after: File = None,
    file: File = None,
    diff: File = None,
    material: str | None = None,
    options: Options = None,
    open_question: Annotated[bool, Parameter(name="--open", negative=())] = False,
    transcript: Path | None = None,
    report: Path | None = None,
    context: Common,
) -> Result:
    """Ask the same seats again, showing them what they decided before.

    The material and the options stay as they were, unless new ones are given.

    Args:
        config: The council's TOML file.
        question: What to ask now.
        run: The id of the run to follow. By default it is the council's last.
        after: The transcript of the run to follow, in place of its id.
        file: A text file for the seats to read, or - for standard input.
        diff: A unified diff for the seats to review, or - for standard input.
        material: Text for the seats to read.
        options: One of the choices. Give it once for each.
        open_question: Have the seats answer freely, with no options.
        transcript: Where to keep the transcript. By default it is beside the TOML file.
        report: Also write an HTML report here.
    """
    from council.commands.common import ChairCommand, only_one, read_material
    from council.files import read_transcript

    only_one(run=run, after=after)
    only_one(option=options, open=open_question or None)
    command = ChairCommand(context, config)
    command.check_outputs(transcript, report, file, diff, after)
    given = read_material(file, diff, material)
    earlier = read_transcript(after) if after else run
    council, rule = await command.open(), command.settings.rule
    with command.live_view() as view:
        held = await council.follow_up(
            question,
            after=earlier,
            options=() if open_question else options,
            material=given,
            rule=rule if options or rule != "median" else None,  # which needs options
            watch=view.stage,
            progress=view.post,
        )
    return command.save(held, transcript, report)


async def cost(
    config: Path,
    question: str | None = None,
    /,
    *,
    file: File = None,
    diff: File = None,
    material: str | None = None,
    speech_bytes: int = 2048,
    context: Common,
) -> Result:
    """Price a run's fees. This pays none, and calls no model.

    Args:
        config: The council's TOML file.
        question: What would be asked.
        file: A text file that the seats would read, or - for standard input.
        diff: A unified diff that the seats would review, or - for standard input.
        material: Text that the seats would read.
        speech_bytes: How long to take each speech to be.
    """
    from dataclasses import asdict

    from council.commands.common import ChairCommand, read_material
    from council.commands.results import Priced

    command = ChairCommand(context, config)
    given, settings = read_material(file, diff, material), command.settings
    quote = await (await command.open(with_minds=False)).price(
        question or settings.question or "?",
        options=settings.options,
        material=given or "",
        rule=settings.rule,
        speech_bytes=speech_bytes,
    )
    return Priced(**asdict(quote), speech_bytes=speech_bytes)
