"""Which dependencies the changed lines of a manifest declare."""

import re
from collections.abc import Iterator

from council.reviewers.change import FileChange

_NAME = r"([A-Za-z0-9][\w.-]*+)"
_REQUIREMENT = rf"{_NAME}(?:\[[\w, -]*+\])? ?"
_VERSIONED = rf"{_REQUIREMENT}(?:[<>=~!]=|[<>@]|\([<>=])"
_TOML_KEY = (
    rf"""\s*+{_NAME} = (?:["'][\^~<>=]{{0,2}} ?[\d*]"""
    r"|\{.{0,200}?\b(?:version|git|module) ?=)"
)

# By file name: patterns, matched at the start of a line, whose one group is the package.
_DECLARATIONS = {
    r"conanfile\.txt": (rf"{_NAME}/\d",),
    r"cmakelists\.txt": (rf"\s*+(?:find_package|FetchContent_Declare)\( ?{_NAME}",),
    r".*\.(?:txt|in)": (rf"(?:-e )?{_REQUIREMENT}(?:[<>=~!@;#+]|$)",),
    r"setup\.cfg": (rf"\s++{_VERSIONED}",),
    r"cargo\.toml|pipfile|libs\.versions\.toml": (_TOML_KEY, rf"\[[\w-]*dependencies\.{_NAME}\]"),
    r"pyproject\.toml": (_TOML_KEY,),
    r"(?:package|composer)\.json": (
        r'\s*+"([@\w./-]++)": ?"(?:[\^~<>=v]{0,2} ?\d|\*"|latest"|npm:|dev-|github:|git[+:])',
    ),
    r"go\.mod": (r"(?!.*// indirect)\s*+(?:require )?([\w.~/-]++) v\d",),
    r"pom\.xml": (rf"\s*+<artifactId>{_NAME}",),
    r".*\.gradle(?:\.kts)?": (
        r"""\s*+\w++[ (]{1,2}["']([\w.-]++:[\w.-]++)""",
        r"\s*+(?:implementation|api)[ (](libs\.[\w.]++)",
    ),
    r"gemfile|podfile|.*\.gemspec": (
        rf"""\s*+(?:gem|pod|\w++\.add_\w{{0,12}}dependency)[ (]["']{_NAME}""",
    ),
    r"package\.swift": (r'\s*+\.package\(.{0,80}?url: ?"([^"]++)"',),
    r".*\.(?:[cf]sproj|props|config)": (
        rf'\s*+<(?:Package(?:Reference|Version) Include|package id)="{_NAME}',
    ),
    r"\.gitmodules": (r"\s*+url = (\S++)",),
}
# Keys that carry a version without being a dependency.
_SETTING = re.compile(r".*[vV]ersion|edition|resolver|requires-python|python|node|npm|php|vscode")

# pyproject.toml and setup.py keep requirements in lists, among other lists of strings.
_LIST_OPENS = re.compile(r"""\s*+["']?([\w-]++)["']? ?[=:] ?\[""")
_REQUIREMENT_LIST = re.compile(r"dependencies|requires?$|^(?:dev|tests?|docs)$")
_QUOTED_VERSIONED = re.compile(rf"""(?:^\s*+|[\[,] ?)["']{_VERSIONED}""")
_QUOTED_BARE = re.compile(rf"""(?:^\s*+|[\[,] ?)["']{_REQUIREMENT}["';]""")


def declared(file: FileChange, mark: str) -> Iterator[tuple[str, int]]:
    """The name and line of each dependency on a manifest's added ("+") or removed ("-") lines."""
    name = file.name.lower()
    patterns = next((p for names, p in _DECLARATIONS.items() if re.fullmatch(names, name)), ())
    has_lists = name in ("pyproject.toml", "setup.py")
    for hunk in file.hunks:
        in_list = _opens_requirements(hunk.heading)
        for line in hunk.lines:
            if _LIST_OPENS.match(line.text):
                in_list = _opens_requirements(line.text)
            if line.mark == mark:
                found = [m[1] for pattern in patterns if (m := re.match(pattern, line.text))]
                if has_lists:
                    found += _QUOTED_VERSIONED.findall(line.text)
                    found += _QUOTED_BARE.findall(line.text) if in_list else []
                for package in found:
                    if not _SETTING.fullmatch(package):
                        yield package.lower().replace("_", "-"), line.number
            in_list &= not line.text.rstrip(" ,").endswith("]")


def _opens_requirements(text: str) -> bool:
    opening = _LIST_OPENS.match(text)
    return bool(opening and _REQUIREMENT_LIST.search(opening[1]))
