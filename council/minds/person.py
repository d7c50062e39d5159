"""A mind that is the person at the terminal. The council goes on while they think."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from algochat import BadInput, printable
from algochat.cli import Context
from algochat.models.conversation import Conversation
from algochat.terminal import discard_typed, read_line
from council.mind import Docket, View
from council.rules.posts import MAX_PROSE, Ballot, Position, Remark, Review

T = TypeVar("T")

_TERMINAL = asyncio.Lock()  # several people may share it


class PersonMind:
    """Questions go to standard error, so that `--json` stays clean."""

    label = "person"
    interactive = True

    def __init__(self) -> None:
        self._shown: tuple[str, str] | None = None

    async def check(self, docket: Docket | None = None) -> None:
        if not Context().interactive:
            fix = "Run it at a terminal, without --non-interactive, or seat another mind"
            raise BadInput("input_needed", "Nobody is here to take the person's seat", fix)

    async def speak(self, view: View) -> Position:
        async with self._turn(view, view.positions):
            if view.own and not await _ask("Change or add to your position? [y/N]", _yes):
                return view.own.model_copy(update={"remarks": ()})
            choice = backs = None
            if view.options:
                choice = await _ask(f"Your choice {_menu(view.options)}:", _pick(view.options))
            reason = await _ask("Why?" if view.options else "Your answer:", _prose)
            if view.others and not view.options:
                labels = list(view.positions)
                backs = await _ask(f"The best answer so far {_menu(labels)}:", _pick(labels))
            remarks = []
            if view.others:
                pick = _pick(list(view.others))
                if to := await _ask("Address a seat (Enter for none):", lambda s: s and pick(s)):
                    remarks.append(Remark(to=to, text=await _ask(f"To {to}:", _prose)))
            return Position(
                choice=choice,
                confidence=await _confidence(),
                reason=reason,
                remarks=tuple(remarks),
                backs=backs,
            )

    async def review(self, view: View) -> Sequence[Review]:
        reviews = []
        async with self._turn(view, view.others):
            for label in view.others:
                question = f"Score {label} from 1 (wrong) to 5 (convincing), or Enter to pass:"
                if score := await _ask(question, lambda text: text and _pick("12345")(text)):
                    comment = await _ask("Why?", _prose)
                    reviews.append(Review(of=label, score=int(score), comment=comment))
        return reviews

    async def vote(self, view: View) -> Ballot:
        pick = _pick(view.choices)

        def rank(text: str) -> tuple[str, ...]:
            words = [text] if text in view.choices else re.split(r"\s*,\s*", text)
            return tuple(dict.fromkeys(map(pick, words)))

        async with self._turn(view, view.positions):
            question = f"Your vote, best first, with commas between {_menu(view.choices)}:"
            ranking, reason = await _ask(question, rank), await _ask("Why?", _prose)
            return Ballot(ranking=ranking, confidence=await _confidence(), reason=reason)

    async def reply(self, conversation: Conversation) -> str:
        await self.check()
        async with _TERMINAL:
            _quote(f"From {conversation.sender}", conversation.question)
            return await _ask("Your reply (Enter for none):", str)

    @asynccontextmanager
    async def _turn(self, view: View, positions: Mapping[str, Position]) -> AsyncIterator[None]:
        await self.check()
        async with _TERMINAL:
            if self._shown != (view.question, view.material):
                self._shown = (view.question, view.material)
                for earlier in view.history:
                    _quote("Earlier", f"{earlier.question}\n{earlier.verdict or 'No decision'}")
                if view.material:
                    _quote("Material", view.material)
            _quote(f"{view.stage.capitalize()}, as seat {view.label}", view.question)
            for label, said in positions.items():
                _quote(f"{label}: {said.choice}" if said.choice else label, said.reason)
                for remark in said.remarks:
                    _quote(f"{label} to {remark.to}", remark.text)
            for review in view.reviews:
                _quote(f"A review of {review.of}: {review.score} of 5", review.comment)
            try:
                yield
            except asyncio.CancelledError:
                discard_typed()  # half an answer is not the next one
                print("\nThe stage has closed.", file=sys.stderr)
                raise


def _quote(title: str, text: str) -> None:
    """Print others' text, indented so that it cannot pass for one of our questions."""
    lines = (f"  {printable(line)}" for line in text.expandtabs(4).splitlines())
    print(printable(title), *lines, sep="\n", file=sys.stderr)


async def _ask(question: str, parse: Callable[[str], T]) -> T:
    while True:
        print(printable(question), end=" ", file=sys.stderr, flush=True)
        line = await _read_line()
        try:
            return parse(line)
        except ValueError as error:
            print(printable(str(error)), file=sys.stderr)


async def _read_line() -> str:
    if not (line := await read_line()):
        raise BadInput("input_needed", "The person gave no answer", "Answer, and press Enter")
    return line.strip()


def _menu(choices: Sequence[str]) -> str:
    return f"({' / '.join(choices)})"


def _pick(choices: Sequence[str]) -> Callable[[str], str]:
    """A parser that accepts one of the choices, or a prefix that matches only one."""

    def pick(text: str) -> str:
        typed = text.casefold()
        for found in (
            [choice for choice in choices if choice == text],
            [choice for choice in choices if choice.casefold() == typed],
            [choice for choice in choices if typed and choice.casefold().startswith(typed)],
        ):
            if len(found) == 1:
                return found[0]
        raise ValueError(f"Type one of: {', '.join(choices)}")

    return pick


def _yes(text: str) -> bool:
    return _pick(("yes", "no"))(text or "no") == "yes"


def _prose(text: str) -> str:
    if not 0 < len(text) <= MAX_PROSE:
        raise ValueError(f"Type from 1 to {MAX_PROSE:,} characters")
    return text


async def _confidence() -> float:
    def percent(text: str) -> int:
        if not re.fullmatch(r"100|[0-9]{1,2}", number := text.rstrip("% ") or "100"):
            raise ValueError("Type a whole number from 0 to 100")
        return int(number)

    return await _ask("How sure are you, from 0 to 100? [100]", percent) / 100
