"""The commands for the runs that a home has a record of. They spend nothing, and read no room."""

from pathlib import Path

from algochat.cli import Common, Result


async def list_runs(*, limit: int = 20, context: Common) -> Result:
    """List the newest runs that this agent chairs or sits on, or once did.

    Args:
        limit: How many to list.
    """
    from algochat import BadInput
    from council.commands.runs import Listed, Runs
    from council.record import Records

    if limit < 1:
        raise BadInput("usage", "The limit is less than 1", "Give 1 or more")
    agent = await context.open_without_node() or await context.open()
    return Runs([Listed.of(heading, agent.address) for heading in Records(agent).newest(limit)])


async def show(
    run: str | None = None, /, *, transcript: Path | None = None, context: Common
) -> Result:
    """Show a run as far as it has come, whichever process on the home is following it.

    A run that is over is checked as `council verify --offline` would check it.

    Args:
        run: Its id, or the start of that. By default it is the newest.
        transcript: Also write the transcript of a run that is over to this file.
    """
    import asyncio

    from algochat import BadInput
    from algochat.cli import write_text
    from council.commands.runs import Shown
    from council.files import check_writable
    from council.record import Records, replay
    from council.transcript import Transcript

    if transcript:
        check_writable(transcript, "the transcript")
    agent = await context.open_without_node() or await context.open()
    records, names = Records(agent), context.names(agent)
    heading, posts = records.read(records.find(run))
    # The largest runs take seconds to count and to check, and a console has other pages to serve.
    proceedings = await asyncio.to_thread(replay, heading.ticket, posts)
    if transcript and not proceedings.result:
        raise BadInput("no_run", "The run is not over, so it has no transcript", "Ask again later")
    if transcript:
        write_text(transcript, Transcript.of(heading.ticket, proceedings).to_json())
    return await asyncio.to_thread(Shown.of, heading, proceedings, agent.address, names)


async def forget(run: str, /, *, context: Common) -> Result:
    """Take a run off this agent's list. The room's key and its posts stay in the home.

    Args:
        run: Its id, or the start of that.
    """
    from algochat import BadInput
    from council.commands.runs import Forgotten
    from council.record import Records

    records = Records(await context.open_without_node() or await context.open())
    heading = records.heading(key := records.find(run))
    if heading and heading.state == "running":  # Its next post would bring the record back.
        raise BadInput("usage", "The run is still going on", "Forget it once it is over")
    return Forgotten(records.forget(key))
