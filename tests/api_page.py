"""Writes docs/api.md from the code: `python -m tests.api_page`. A test holds the two together."""

import dataclasses
import inspect
from functools import cached_property
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/api.md"
PACKAGES = (
    "algochat",
    "algochat.events",
    "algochat.sync",
    "algochat.a2a",
    "algochat.console",
    "algochat.notify",
    "algochat.testing",
    "algochat.cli",
    "council",
    "localnet",
)
INTRODUCTION = """# API

Every public name, from the code. The other pages say how they go together. `await` marks a
coroutine. After a change, `python -m tests.api_page` writes this page again.
"""


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] in PACKAGES


def summary(value):
    """Its own docstring's first paragraph, unless a library made that up."""
    text = value.__doc__ if is_ours(value) else None
    if not text or text.startswith(f"{getattr(value, '__name__', '')}("):
        return ""
    return " ".join(inspect.cleandoc(text).split("\n\n")[0].split()).replace("|", r"\|")


def call(name, function):
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=parameter.default if is_plain(parameter.default) else Ellipsis,
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    text = f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...").replace("'", '"')
    return f"`{'await ' * inspect.iscoroutinefunction(function)}{text}`"


def is_plain(value):
    return value in (inspect.Parameter.empty, None, ()) or type(value) in (str, int, float, bool)


def fields(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", None) or getattr(cls, "model_fields", None) or ())


def members(cls):
    """Its public attributes, and a row for each method and described property."""
    own = {
        n: inspect.getattr_static(cls, n)
        for base in cls.__mro__
        if is_ours(base)
        for n in vars(base)
    }
    attributes, rows = fields(cls), []
    for name, value in own.items():
        if name.startswith(("_", "model_")) or name in attributes:
            continue
        if isinstance(value, property | cached_property):
            getter = value.fget if isinstance(value, property) else value.func
            if summary(getter):
                rows.append((f"`{name}`", summary(getter)))
            else:
                attributes.append(name)
        elif inspect.isfunction(function := getattr(value, "__func__", value)) and not (
            name in ("encode", "decode") or ("speak" in own and not summary(function))
        ):
            rows.append((call(name, function), summary(function)))
    return [name for name in attributes if not name.startswith("_")], rows


def is_handed_out(cls):
    """Whether it is built from an agent's insides, and so not by users."""
    given = inspect.signature(cls.__init__).parameters
    return bool({"runtime", "checks", "libraries", "authority", "args"} & set(given))


def table(rows):
    return "\n".join(["| Name | Meaning |", "| --- | --- |", *(f"| {a} | {b} |" for a, b in rows)])


def sections():
    yield INTRODUCTION.rstrip()
    for package in map(import_module, PACKAGES):
        short, long = [], []
        for name in package.__all__:
            value = getattr(package, name)
            if inspect.isfunction(value):
                short.append((call(name, value), summary(value)))
                continue
            if not inspect.isclass(value):
                short.append((f"`{name}`", "A constant or a type"))
                continue
            if package.__name__ == "algochat.sync":  # whose members are listed with their twins
                short.append((f"`{name}`", summary(value)))
                continue
            attributes, rows = members(value)
            has = f" Has {', '.join(f'`{name}`' for name in attributes)}." if attributes else ""
            takes = inspect.isfunction(value.__init__) and not fields(value)
            made = takes and not issubclass(value, Exception) and not is_handed_out(value)
            title = call(name, value.__init__) if made else f"`{name}`"
            if len(rows) > 2:
                long += [f"### {name}", f"{title}. {summary(value)}{has}", table(rows)]
            else:
                calls = "".join(f" {a}{': ' + b if b else '.'}" for a, b in rows)
                short.append((title, f"{summary(value)}{has}{calls}".strip()))
        yield from (f"## {package.__name__}", *([table(short)] if short else []), *long)


def render():
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
