"""All that a model may do: each operation by name, and each of its parameters by name.

A model may be acting on injected text. So nothing here reveals a key, changes trust or a budget,
approves, issues a root grant, touches a file outside `[files]`, or pays anything but fees and the
prices that fit the operator's allowance (see `hiring.py`).
A new command or option reaches no model until it is added here. Another package's reaches none
until the package lists it and the server's file turns that list on. While the model holds a
caller's task, a tool's `vet` decides, and one with none must be read-only (see `deputy.py`).
"""

from collections.abc import Iterable, Iterator
from typing import Any

from algochat.cli import catalog
from algochat.cli.attachments import check_folder
from algochat.cli.mcp import hiring, tasks
from algochat.cli.mcp.config import Config, offers
from algochat.cli.mcp.deputy import (
    even_while_held,
    not_while_held,
    only_callers_jobs,
    only_passed,
    only_to_callers,
)
from algochat.cli.mcp.host import Host, Hosted
from algochat.cli.mcp.tool import Fields, Tool
from algochat.cli.operation import Operation
from algochat.errors import BadInput
from algochat.wire.request import MAX_TIMEOUT_SECONDS

_LOCAL_FIELDS = ("address", "is_contact", "contact_name")
_PAGE = {"limit": 20}  # An MCP host truncates long results, and the inbox gives mail only once.
_AN_OBJECT = 'The task\'s arguments, as a JSON object such as {"path": "a.py"}.'
_LONG_WORK = (
    "Cancelling this call cancels an unpaid job, so for long work pass `no_wait`, and use job_wait."
)
_NO_CARDS = "What a stranger's card says is withheld, until a person makes it a contact."


def tools(config: Config) -> Iterator[Tool]:
    declared = _by_command([*catalog.built_in(), *tasks.OPERATIONS])

    def allow(command: str, parameters: str = "", **traits: Any) -> Tool:
        return Tool(declared[command], parameters.split(), **traits)

    def waiting(
        command: str, parameters: str, seconds: float = config.wait_seconds, **traits: Any
    ) -> Tool:
        most = f"The seconds to wait. This call waits {seconds:g} at most."
        traits["described"] = {"timeout": most} | traits.get("described", {})
        traits |= {"longest_wait": seconds, "defaults": {"timeout": seconds}}
        return allow(command, parameters, waits=True, **traits)

    purse = hiring.Purse(config.allowance) if config.allowance and config.may_hire else None
    offered = {"note": hiring.OFFERS, "around": purse.showing} if purse else {"note": _NO_CARDS}

    yield allow("whoami", read_only=True, foreign=False)
    yield allow("contact list", read_only=True, foreign=False)
    yield allow(
        "find", "words skill name limit", read_only=True, withhold=_withhold_cards, **offered
    )

    files = config.files
    attach = " attach" if files.send else ""
    attaching = f"`attach` takes only files in {files.send}." if files.send else ""
    writing = {"defaults": {} if attach else {"text": ...}, "foreign": False, "note": attaching}
    reading = {"withhold": _withhold_bytes}
    yield allow("send", f"to text reply_to{attach}", vet=only_to_callers, **writing)
    taking: Fields = {"takes": _has_mail, "vet": even_while_held, **reading}
    yield allow("inbox", "limit", defaults=_PAGE, waits=True, **taking)
    yield waiting("wait", "sender reply_to timeout", **taking)
    yield allow("history", "peer limit", defaults=_PAGE, read_only=True, **reading)
    if files.save:
        # If the folder had gone, the command would take its path for a new file's.
        yield allow(
            "save", "txid", fixed={"file": files.save}, vet=lambda *_: check_folder(files.save)
        )

    yield allow("room create", "members", foreign=False)
    yield allow("room list", read_only=True, foreign=False, withhold=_withhold_names)
    yield allow("room post", f"room text{attach}", **writing)
    yield allow("room history", "room limit", defaults=_PAGE, read_only=True, **reading)

    setting = {"foreign": False, "repeatable": True}
    yield allow("memory set", "key text term room", defaults={"text": ...}, **setting)
    yield allow("memory get", "key room", read_only=True)
    yield allow("memory list", "prefix limit after room", read_only=True)
    yield allow("memory search", "words limit room", read_only=True)
    yield allow("memory promote", "key", **setting)
    yield allow("memory forget", "key room", repeatable=True)

    listing = {"withhold": _withhold_tasks, "vet": only_passed("grant"), **offered}
    yield waiting("task list", "of grant timeout", config.ask_seconds, **listing)
    asking = f"to task arguments grant timeout pass_on start_within no_wait until_approval{attach}"
    yield waiting(
        "ask",
        f"{asking} max_price" if purse else asking,
        config.ask_seconds,
        objects=["arguments"],
        described={"arguments": _AN_OBJECT, "max_price": hiring.MAX_PRICE},
        off={} if purse else {"max_price": hiring.NO_ALLOWANCE},
        note=f"{_LONG_WORK} {attaching}",
        vet=_vet_ask,
        around=purse.ask if purse else hiring.ask_without_paying,
        starts_job=True,
    )
    following: Fields = {"read_only": not files.save, "repeatable": True}
    following |= {"around": purse.follow} if purse else {}
    callers = only_callers_jobs("job")
    yield waiting("task wait", "request timeout", vet=only_callers_jobs("request"), **following)
    yield waiting("job wait", "job timeout until_approval", vet=callers, **following)
    showing = {"read_only": True, "withhold": _withhold_asks}
    yield allow("job list", "role unfinished limit before", vet=not_while_held, **showing)
    yield allow("job show", "job", vet=callers, **showing)
    answering = {"text": ..., "question": ...}  # so that none goes to a question that is unseen
    yield allow("job answer", "job text question", defaults=answering, vet=callers)
    yield allow("job cancel", "job timeout", vet=callers)
    yield allow("audit ask", "grant worker timeout")
    yield allow("grant list", read_only=True)
    yield allow("grant inspect", "grant online", defaults={"grant": ...}, read_only=True)
    yield allow("grant add", "grant", defaults={"grant": ...})
    narrowing = "holder scopes parent expires hops audience uses amount send"
    yield allow("grant narrow", narrowing, vet=only_passed("parent", required=True))

    if config.tasks:
        yield waiting("task next", "timeout", takes=_has_open_task, vet=even_while_held)
        yield allow("task unfinished", read_only=True)
        checking = {"foreign": False, "repeatable": True, "vet": even_while_held}
        yield allow("task require", "task_id scopes", **checking)
        yield allow("task progress", "task_id text fraction", **checking)
        yield allow("task question", "task_id text timeout", vet=even_while_held)
        yield allow(
            "task finish",
            f"task_id result result_json error{attach}",
            objects=["result_json"],
            verbatim=["result", "error"],
            foreign=False,
            note=attaching,
            vet=even_while_held,
        )

    for name, offer in offers():
        if file := getattr(config, name, None):
            own, fixed = _by_command(catalog.plugins()[name]), {offer.file_parameter: file}
            for command, parameters, read_only, foreign in offer.tools:
                if command not in declared:  # no package replaces one of ours, with its guards
                    yield Tool(
                        own[command], parameters, fixed, read_only=read_only, foreign=foreign
                    )


def _by_command(declarations: Iterable[catalog.Declaration]) -> dict[str, Operation]:
    return {each.command: each for each in declarations if isinstance(each, Operation)}


def _has_mail(result: Fields, host: Host) -> bool:
    return bool(result.get("messages", [result]))


def _has_open_task(result: Fields, host: Host) -> bool:
    """A task that has since been finished, cancelled or revoked must not be handed out again."""
    call = host.calls.get(result["task_id"])
    return call is not None and call.is_open


def _vet_ask(arguments: Fields, context: Hosted) -> None:
    """A model that passes rights on must say which grant they come from.

    With no grant, a request is a message in this agent's name, like one from `send`.
    """
    hiring.vet(arguments, context)
    timeout, config = arguments["timeout"], context.host.config
    if timeout > config.ask_seconds and arguments["start_within"] is None:
        # The wait is about to be cut short, and the job's time to start must not be.
        least = hiring.START_SECONDS if arguments["no_wait"] or arguments.get("max_price") else 0
        arguments["start_within"] = min(max(timeout, least), MAX_TIMEOUT_SECONDS)
    only_passed("grant", required=bool(arguments["pass_on"]))(arguments, context)
    if arguments["pass_on"] and not arguments["grant"]:
        message = "`pass_on` takes its scopes from a grant that this agent holds"
        raise BadInput("no_grant", message, "Give `grant` too, as an id from grant_list")
    if not arguments["grant"]:
        only_to_callers(arguments, context)


def _withhold_asks(result: Fields, arguments: Fields, context: Hosted) -> None:
    """Blank the name of a task that this server does not offer, since any stranger can send one."""
    for job in result["jobs"] if "jobs" in result else [result["job"]]:
        if job["role"] == "served" and job["task"] not in context.host.config.tasks:
            job["task"] = ""


def _withhold_bytes(result: Fields, *_: object) -> None:
    """Drop the base64 of each named file, which would only fill the model's context."""
    for mail in result.get("messages", [result]):
        if mail["file"]:
            mail["base64"] = None


def _withhold_cards(result: Fields, arguments: Fields, context: Hosted) -> None:
    """Blank what strangers wrote on their cards, since it could be an injected instruction.

    A model that may hire has to read the cards of those who offer tasks.
    """
    for card in result["agents"]:
        if not (card["is_contact"] or (context.host.config.may_hire and card["tasks"])):
            card |= {key: type(value)() for key, value in card.items() if key not in _LOCAL_FIELDS}


def _withhold_names(result: Fields, *_: object) -> None:
    """Drop what others call their rooms, since nothing in this result is marked as untrusted."""
    for room in result["rooms"]:
        room["name"] = None


def _withhold_tasks(result: Fields, arguments: Fields, context: Hosted) -> None:
    """Drop a stranger's public tasks, whose text comes from its card, unless the model may hire."""
    if context.host.config.may_hire:
        return
    agent = context.host.agent
    if agent.resolve(context.resolve(agent, arguments["of"])) not in agent.contacts():
        result["tasks"] = [task for task in result["tasks"] if not task["public"]]
