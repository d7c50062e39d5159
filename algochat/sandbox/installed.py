"""The installed software that every command can read, so that ordinary programs just run."""

import ast
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys/devices/system/cpu"),
    *("/nix/store", "/opt/homebrew", "/opt/local", "/home/linuxbrew/.linuxbrew"),
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java"),
    *("/Applications/Xcode.app", "/var/db/timezone", "/var/db/xcode_select_link", "/var/select"),
)
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in _SYSTEM)
# The rest of /etc is left out, because a service's unit or environment file may hold a passphrase.
_IN_ETC = (
    *("alternatives", "ld.so.*", "ld-musl-*", "os-release", "debian_version", "passwd", "group"),
    *("localtime", "timezone", "locale.*", "mime.types", "magic*", "fonts", "terminfo"),
    *("hosts", "host.conf", "resolv.conf", "nsswitch.conf", "gai.conf", "services", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates*", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("gitconfig", "python3*", "perl", "java*", "maven", "R", "texmf", "ImageMagick*"),
)
_IN_USER_HOME = (".gitconfig", ".config/git/config", ".config/git/ignore", ".rustup")
_MARKS_OF_A_PREFIX = ("pyvenv.cfg", "conda-meta", "shims")  # as of a venv, conda and pyenv
_BESIDE_BIN = ("lib", "lib64", "libexec", "include")
_SOFTWARE = re.compile(r"s?bin|shims|lib(64|exec)?|include|node_modules|python[\d.]*t?")
_SITE_PACKAGES = "lib/python*/site-packages"
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b.*?= (\{.*\})$", re.M)
_LONGEST_SHEBANG = 512


def installed(programs: Iterable[Path]) -> set[Path]:
    """The system, the programs on PATH, and the installations that these programs need."""
    on_path = _on_path()
    programs = {found for program in programs for found in (program, *_interpreter(program))}
    folders = {*on_path, *(folder for program in programs for folder in _bin_folders(program))}
    return {
        *map(Path, _SYSTEM),
        *(path for pattern in _IN_ETC for path in Path("/etc").glob(pattern)),
        *(Path.home() / name for name in _IN_USER_HOME),
        *programs,
        *(
            path
            for folder in folders
            for path in _installation(folder)
            if _is_software(path, on_path)
        ),
    }


def linked_programs() -> Iterator[Path]:
    """The links in PATH's folders that lead out of the system's folders, as pipx's do."""
    for folder in set(map(real, _on_path())):
        with suppress(OSError), os.scandir(folder) as entries:
            for link in (Path(entry) for entry in entries if entry.is_symlink()):
                if not str(real(link)).startswith(_SYSTEM_PREFIXES) and shutil.which(link):
                    yield link


def program_folders(software: Iterable[Path]) -> set[Path]:
    """The folders among `software` in which the owner may keep programs of their own."""
    on_path = _on_path()
    folders = {real(at) for at in software if at in on_path or at.name in ("bin", ".bin")}
    local = Path("/usr/local")
    return {at for at in folders if at.parent == local or not f"{at}/".startswith(_SYSTEM_PREFIXES)}


def imported_paths(software: Iterable[Path]) -> Iterator[Path]:
    """What the venvs among `software` import from elsewhere, as after `pip install -e`."""
    venvs = (path for path in software if os.access(path / "pyvenv.cfg", os.F_OK))
    for packages in (found for venv in venvs for found in venv.glob(_SITE_PACKAGES)):
        for file in filter(os.path.isfile, packages.glob("*.pth")):
            with suppress(OSError, ValueError):
                lines = (line.rstrip() for line in file.read_text("utf-8-sig").splitlines())
                code = ("#", "import ", "import\t")
                yield from (packages / line for line in lines if line and not line.startswith(code))
        # For a project with no src folder, setuptools lists the packages in a module instead.
        for file in filter(os.path.isfile, packages.glob("__editable__*_finder.py")):
            with suppress(OSError, ValueError, SyntaxError):
                for mapping in _SETUPTOOLS_MAPPING.findall(file.read_text("utf-8")):
                    for path in ast.literal_eval(mapping).values():
                        yield from (Path(path), Path(f"{path}.py"))


def _on_path() -> list[Path]:
    return [Path(folder) for folder in os.get_exec_path() if Path(folder).is_absolute()]


def _interpreter(script: Path) -> Iterator[Path]:
    with suppress(OSError), script.open("rb") as file:
        line = file.readline(_LONGEST_SHEBANG)
        if line.startswith(b"#!") and (words := line[2:].split()) and b"\0" not in line:
            yield from filter(shutil.which, [Path("/", os.fsdecode(words[0]))])


def _bin_folders(program: Path) -> list[Path]:
    folders = (program.parent, real(program).parent)
    return [folder for folder in folders if folder.name in ("bin", ".bin")]


def _installation(folder: Path) -> Iterator[Path]:
    """A folder of programs and their libraries. A prefix such as ~/.local also holds data."""
    yield from (folder, folder.parent)
    yield from (folder.parent / name for name in _BESIDE_BIN if folder.name == "bin")
    if (python := real(folder / "python")).parent != real(folder):  # a venv's link to its base
        yield from (folder / "python", python.parent, python.parent.parent / "lib")


def _is_software(path: Path, on_path: list[Path]) -> bool:
    """Whether the path's real target is software. A link that a task planted gains it nothing."""
    target = real(path)
    return (
        (path == target and path in on_path)
        or bool(_SOFTWARE.fullmatch(target.name))
        or any(os.access(target / mark, os.F_OK) for mark in _MARKS_OF_A_PREFIX)
    )


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))
