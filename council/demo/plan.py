"""Turns the demo's options into a question and three minds, before anything is started."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from algochat import BadInput
from council.chair_run import Summariser
from council.files import check_writable, read_diff
from council.mind import Mind
from council.minds.model import ModelMind
from council.minds.rules import RuleMind
from council.rules.posts import Rule

_SIGN_OFF = "Should this change be merged (proceed), go to a person (review) or stop (block)?"
_REVIEWERS = {
    "security": "You look for security risks: secrets, authentication and unsafe calls.",
    "tests": "You look at whether the changed code is tested.",
    "footprint": "You look at size, new dependencies, CI and migrations.",
}
_ADVISERS = {
    "sceptic": "You look for what could go wrong.",
    "pragmatist": "You look for what is simplest and works today.",
    "strategist": "You look at the long-term consequences.",
}


@dataclass(frozen=True)
class Plan:
    """What the demo will ask, and of which minds."""

    question: str
    material: str
    options: tuple[str, ...]
    rule: Rule
    minds: Mapping[str, Mind]
    summariser: Summariser | None
    transcript: Path | None


async def make_plan(
    question: str | None, diff: Path | None, model: str | None, transcript: Path | None
) -> Plan:
    if question is not None and model is None:
        message = "The rule-based reviewers judge diffs, and cannot take a question"
        raise BadInput("usage", message, "Add --model NAME, or give a file with --diff")
    if transcript:
        check_writable(transcript, "the transcript", diff)
    material = ""
    if diff:
        material = read_diff(diff)
    elif question is None:
        material = files(__package__).joinpath("example.diff").read_text("utf-8")

    summariser = None
    minds: dict[str, Mind] = {name: RuleMind(name) for name in _REVIEWERS}
    if model is not None:
        summariser = ModelMind(model)
        await summariser.check()
        personas = _REVIEWERS if question is None else _ADVISERS
        minds = {name: ModelMind(model, persona=persona) for name, persona in personas.items()}
    if question is None:
        return Plan(_SIGN_OFF, material, RuleMind.OPTIONS, "median", minds, summariser, transcript)
    return Plan(question, material, (), "borda", minds, summariser, transcript)
