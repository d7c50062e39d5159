"""What the owner of a command allows it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Access:
    """Paths are absolute. None of them can open the agent's own files."""

    sandbox: bool = True
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hide: tuple[Path, ...] = ()
    network: bool = True
    writes_directory: bool = True  # as well as reading it
    programs: frozenset[Path] = frozenset()  # whose installations it can read
    scripts: frozenset[Path] = frozenset()  # whose folders it can read
