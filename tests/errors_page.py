"""Writes docs/errors.md from algochat/error_codes.toml: `python -m tests.errors_page`."""

import inspect
import tomllib
from importlib.resources import files
from pathlib import Path

import algochat.errors

PAGE = Path(__file__).parents[1] / "docs/errors.md"
SUBJECTS = tomllib.loads(files("algochat").joinpath("error_codes.toml").read_text("utf-8"))
INTRODUCTION = """# Errors

The errors of `algochat` and `council` are `AlgoChatError`s. Each has a `code` for programs, a
`message` that names the cause, and a `fix` that says what to try.

```python
from algochat import BadInput, parse_amount

try:
    parse_amount("2")
except BadInput as error:
    print(error.code)
```

```text
bad_amount
```

**Codes are stable, and prose is not.** Decide what to do by the class and the code, since a message
or a fix may be reworded in any release. Both are one line and hold no secret, so they are safe to
print. With `--json` a command prints all three, and the class sets its
[exit status](command-line.md#for-programs).

## Classes

{tree}

Two other classes appear in the tables. The `localnet` package raises `LocalnetError`, which has a
`code` and a `fix` too. A `Decision` is no error: it is a receipt from `Agent.audit()`, whose `code`
is that of the refusal or failure that it records, or one of the two that only receipts have.

## Codes that are passed on

The tables give the class with which a code starts. An error that crosses a boundary keeps its code,
and may change its class:

| When | The class becomes |
| --- | --- |
| A receiver cannot start a task, as with `over_budget`, `bad_scope` or `bad_grant` | `Refused` |
| A task's `call.delegate` fails, as with `widened` | `Refused` |
| A grant that is to be stored fails a check, such as `bad_signature` | `BadData` |
| A served task's command has `timed_out`, or a seat's mind declines a run | `TaskFailed` |
| A `localnet` command meets a `LocalnetError` | `BadInput` |

Most mistakes in a TOML file come as `bad_config`, whichever value is wrong.

A task can also give codes of its own, with `call.refusal` and `call.failure`, and a peer can send
any code. So expect codes that are not listed here in a `Refused` or a `TaskFailed`."""
CLOSING = """## Adding a code

Declare it in `algochat/error_codes.toml`, assert it in a test, and write this page again with
`python -m tests.errors_page`. The tests in `tests/errors` fail until all three are done."""


def declared():
    """Each pair of a code and the name of a class that carries it."""
    return [(code, cls) for codes in SUBJECTS.values() for code in codes for cls in codes[code]]


def tree(cls, depth=0):
    """A nested list of the class and those of its subclasses that are public."""
    yield f"{'  ' * depth}- `{cls.__name__}`: {inspect.getdoc(cls).splitlines()[0]}"
    for subclass in cls.__subclasses__():
        if subclass.__module__ == algochat.errors.__name__:
            yield from tree(subclass, depth + 1)


def sections():
    yield INTRODUCTION.format(tree="\n".join(tree(algochat.AlgoChatError)))
    for subject, codes in SUBJECTS.items():
        rows = [
            f"| `{code}` | `{cls}` | {meaning} |"
            for code, meanings in codes.items()
            for cls, meaning in meanings.items()
        ]
        yield f"## {subject}"
        yield "\n".join(["| Code | Class | Meaning |", "| --- | --- | --- |", *rows])
    yield CLOSING


def render():
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
