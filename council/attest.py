"""Ties a verdict to a commit, through a git note that holds the transcript.

One change has many diffs, by git's version and settings. So the material is not compared as text:
it is applied to the commit's parent, and must give exactly the commit's tree. Git must also read it
as the seats did: it would apply what looks like a change to docs/app.py to app.py.
"""

import asyncio
import os
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from algochat import BadData, BadInput
from council.reviewers.parse import parse_diff, printable_path
from council.rules.expected import Expected
from council.rules.outcome import Outcome
from council.transcript import Transcript

NOTES = "refs/notes/council"
PASS = "proceed"


class _GitFailed(Exception):
    """Git ended with an error. The argument is the last line that it printed."""


@dataclass(frozen=True)
class Change:
    """What `commit` does to `base`, which is None for a repository's first commit."""

    commit: str
    base: str | None

    @classmethod
    async def find(cls, commit: str, base: str | None) -> Self:
        fix = "Run this in the repository, and name a commit that it has"
        found = await _resolve(commit, fix)
        if base is not None:
            return cls(found, await _resolve(base, fix))
        # A shallow clone hides the parent from `^`, which would pass for a first commit.
        header = (await _git("cat-file", "commit", found)).partition("\n\n")[0].splitlines()
        parent = next((line.split()[1] for line in header if line.startswith("parent ")), None)
        fix = "Fetch the commit's parent too, as `git fetch --deepen 1` does"
        return cls(found, parent and await _resolve(parent, fix))

    async def check_is(self, material: str) -> None:
        """Raises BadData unless the material is a diff of exactly this change."""
        with tempfile.TemporaryDirectory() as folder:
            index = str(Path(folder, "index"))
            try:
                # In a subfolder, git would silently skip the files that are outside it.
                top = ("-C", await _git("rev-parse", "--show-cdup") or ".")
                await _git("read-tree", self.base or "--empty", index=index)
                exact = ("-c", "apply.ignoreWhitespace=no", "apply", "--whitespace=nowarn")
                apply = (*top, *exact, "--cached", "--unidiff-zero", "--numstat", "-z", "--apply")
                applied = await _git(*apply, text=material, index=index)
                tree = await _git("write-tree", index=index)
            except _GitFailed:
                applied = tree = ""
        committed = await _git("rev-parse", f"{self.commit}^{{tree}}")
        if tree != committed or not _reads_as(material, applied):
            message = f"The diff of {self.commit[:12]} is not the material that was judged"
            fix = "Put the output of `git show --binary` to the council, or pass --base"
            if "\N{REPLACEMENT CHARACTER}" in material:
                fix += ". Mark files that are not UTF-8 as `binary` in .gitattributes"
            raise BadData(message, code="other_material", fix=fix)

    async def write_note(self, transcript: Transcript) -> None:
        note = transcript.to_json()
        try:
            await _git("notes", "--ref", NOTES, "add", "--force", "-F", "-", self.commit, text=note)
        except _GitFailed as error:
            message = f"Git did not store the note: {error}"
            raise BadInput("git_failed", message, "Put that right, and attest again") from None

    async def read_note(self) -> Transcript:
        try:
            note = await _git("notes", "--ref", NOTES, "show", self.commit)
        except _GitFailed:
            raise BadData(
                f"The commit {self.commit[:12]} has no council's note",
                code="not_attested",
                fix=f"Attest it, or fetch the notes: git fetch origin {NOTES}:{NOTES}",
            ) from None
        return Transcript.from_json(note)

    def check_command(self, transcript: Transcript) -> str:
        """The command that expects exactly the council of this run."""
        brief = transcript.proceedings.brief
        options = [
            ("root", transcript.outcome.root),
            *(("seat", seat.address) for seat in brief.seats),
            ("rule", brief.rule),
            *(("weight", f"{s.address}={s.weight}") for s in brief.seats if s.weight != 1),
            *(("veto", seat.address) for seat in brief.seats if seat.veto),
            ("threshold", brief.threshold),
            ("quorum", brief.quorum),
            ("council", brief.name),
            # A question of several lines would not survive being printed on one.
            ("question", brief.question if brief.question.isprintable() else None),
            *(("option", option) for option in brief.options),
        ]
        words = [f"--{name}={shlex.quote(str(value))}" for name, value in options if value]
        return " ".join(["algochat council attest --check", *words])


def why_not_passed(outcome: Outcome, expected: Expected, *, allow_partial: bool) -> str | None:
    """Why a run does not pass, if it does not."""
    verdict, options = outcome.verdict, outcome.options
    wanted = expected.verdict or (expected.options[0] if expected.options else PASS)
    if verdict != wanted:
        return f"the verdict is not {wanted}"
    # The chair orders the options, and the median rule leans towards the last.
    if not expected.options and (len(options) < 2 or verdict != options[0]):
        return f"{wanted} is not the first of several options, and no --option says what they are"
    # The chair can shut a seat out or give it no time, and so lose its ballot or its warning.
    if outcome.partial and not allow_partial:
        return "a seat was absent. Hold the run again, or pass --allow-partial"
    return None


def _reads_as(material: str, numstat: str) -> bool:
    """Whether `parse_diff` finds the files that git changed, each with as many added lines."""
    rows = (row.split("\t", 2) for row in numstat.split("\0") if row)
    try:
        files = parse_diff(material).files
    except BadInput:
        return False
    read = [(file.path, "-" if file.binary else str(len(file.added))) for file in files]
    return read == [(printable_path(path), added) for added, _, path in rows]


async def _resolve(name: str, fix: str) -> str:
    try:
        return await _git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except _GitFailed as error:
        raise BadInput("no_commit", f"Git cannot find the commit {name}: {error}", fix) from None


async def _git(*arguments: str, text: str = "", index: str | None = None) -> str:
    pipe = asyncio.subprocess.PIPE
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ALGOCHAT_")}
    try:
        git = await asyncio.create_subprocess_exec(
            *("git", "--no-replace-objects", *arguments),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=kept | ({"GIT_INDEX_FILE": index} if index else {}),
        )
    except FileNotFoundError:
        raise BadInput("no_git", "There is no git on PATH", "Install it") from None
    out, err = await git.communicate(text.encode())
    if git.returncode:
        raise _GitFailed(err.decode(errors="backslashreplace").strip().rpartition("\n")[2][:200])
    return out.decode(errors="backslashreplace").strip()
