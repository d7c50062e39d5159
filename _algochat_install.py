"""Starts the `algochat` command, after checking that `algochat` is this project's package.

CorvidLabs' py-algochat also imports as `algochat`. pip puts both in one folder without a word, the
later one's `__init__.py` replaces the other's, and removing either deletes that file. This module
is outside the folder, so it can still say what happened.
"""

import shlex
import sys

OTHER = "py-algochat"
CLASH = f"{OTHER} also imports as `algochat`, so the two cannot share an environment"


def main() -> int:
    try:
        import algochat

        is_ours = "lazy_exports" in vars(algochat)
    except ImportError:
        if not has_other():
            raise
        is_ours = False
    if not is_ours:
        gone = f"Part of algochat is missing or hidden, as after removing {OTHER}, which shares it"
        print(f"error: {CLASH if has_other() else gone}\nfix: {repair()}", file=sys.stderr)
        return 1
    from algochat import cli

    return cli.main()


def has_other() -> bool:
    from importlib.metadata import distributions  # slow to import, and seldom needed

    return any(distributions(name=OTHER))


def repair() -> str:
    """A shell command that removes the other package, and puts back what it replaced."""
    from importlib.util import find_spec

    steps = [] if find_spec("pip") else [["ensurepip"]]  # uv's environments have no pip
    if has_other():
        steps.append(["pip", "uninstall", "--yes", OTHER])
    steps.append(["pip", "install", "--force-reinstall", "--no-deps", *_source()])
    return " && ".join(shlex.join([sys.executable, "-m", *step]) for step in steps)


def _source() -> list[str]:
    """pip's arguments for the place that this project was installed from."""
    import json
    from importlib.metadata import distribution

    ours = distribution("algochat")
    match json.loads(ours.read_text("direct_url.json") or "{}"):
        case {"url": url, "vcs_info": {"vcs": vcs, "commit_id": commit}}:
            return [f"{vcs}+{url}@{commit}"]
        case {"url": url, "dir_info": {"editable": True}}:
            return ["--editable", url]
        case {"url": url}:
            return [url]
    return [f"algochat=={ours.version}"]
