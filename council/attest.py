"""Ties a verdict to a commit, through a git note that holds the transcript.

One change has many diffs, by git's version and settings. So the material is not compared as text:
it is applied to the commit's parent, and must give exactly the commit's tree.
"""

import asyncio
import os
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from algochat import BadData, BadInput
from council.expected import Expected
from council.outcome import Outcome
from council.transcript import Transcript

NOTES = "refs/notes/council"
PASS = "proceed"


class _GitFailed(Exception):
    pass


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
                await _git(*top, *exact, "--cached", "--unidiff-zero", text=material, index=index)
                tree = await _git("write-tree", index=index)
            except _GitFailed:
                tree = None
        if tree != await _git("rev-parse", f"{self.commit}^{{tree}}"):
            raise BadData(
                f"The diff of {self.commit[:12]} is not the material that was judged",
                code="other_material",
                fix="Put the output of `git show --binary` to the council, or pass --base",
            )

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


def passes(outcome: Outcome, expected: Expected) -> bool:
    """The chair orders the options, and the median rule leans towards the last.

    So unless the order is given, the verdict that passes must be the first.
    """
    if expected.options:
        return outcome.verdict == (expected.verdict or expected.options[0])
    return len(outcome.options) > 1 and outcome.verdict == outcome.options[0] == (
        expected.verdict or PASS
    )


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
        raise _GitFailed(err.decode(errors="replace").strip().rpartition("\n")[2][:200])
    return out.decode(errors="replace").strip()
