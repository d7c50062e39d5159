"""The two folders through which a model may send files and keep them. Both are off by default."""

import os
from pathlib import Path, PurePath

from algochat.attachment import File
from algochat.cli.task_file import is_own
from algochat.errors import BadInput
from algochat.own_files import own_files
from algochat.tables import File as Folder
from algochat.tables import Table


class Folders(Table):
    """The `[files]` of the server's file."""

    send: Folder | None = None  # whatever is in it may go to any address
    save: Folder | None = None

    def check(self) -> None:
        """Raises BadInput if a folder is missing, or mixes with the agent's own files."""
        for folder in filter(None, (self.send, self.save)):
            if not folder.is_dir():
                raise BadInput("bad_config", f"There is no folder {folder}", "Make it")
        # A new file beside a configuration or on Python's path could be read as one, or run.
        fixed = {path.resolve() for path in own_files.folders()}
        if self.save and (self.save in fixed or is_own(self.save, Path(self.save.anchor))):
            message = f"{self.save} holds the agent's keys, settings or code"
            raise BadInput("bad_config", message, "Save files in a folder of their own")

    def read(self, name: PurePath) -> File:
        """A file of the folder `send`. Raises BadInput."""
        if self.send and (path := self.send / name).is_relative_to(self.send):
            is_hidden = any(part.startswith(".") for part in path.relative_to(self.send).parts)
            # Unlike pathlib's, this does not raise for a name that is too long or holds a NUL.
            is_file = not is_hidden and os.path.isfile(path)  # noqa: PTH113
            if is_file and path.resolve() == path and not is_own(path, Path(path.anchor)):
                return File.read(path)
        message = "That is not a file that you may send"
        fix = f"Name one in {self.send} that is no link and no dot file"
        raise BadInput("bad_file", message, fix if self.send else "Send text")
