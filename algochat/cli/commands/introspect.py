"""Commands that describe the command line, to programs and to shells."""

from dataclasses import dataclass
from typing import Any, Literal

from algochat.cli import catalog, parser
from algochat.cli.config import suggest
from algochat.cli.context import Common, Context
from algochat.cli.operation import Exit, Operation
from algochat.errors import BadInput

_ERROR_SCHEMA = {
    "type": "object",
    "properties": {
        "error": {
            "type": "object",
            "properties": {key: {"type": "string"} for key in ("code", "message", "fix")},
            "required": ["code", "message", "fix"],
        }
    },
    "required": ["schema_version", "error"],
}


@dataclass(frozen=True)
class Command:  # One command, as a program needs to know it.
    command: str
    description: str
    stream: bool
    arguments: list[str]  # the inputs that go by position, in order
    options: dict[str, str]  # the others, and the flag for each
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


@dataclass(frozen=True)
class Described:  # The chosen commands, and what all commands have in common.
    commands: list[Command]
    common_options: dict[str, str]  # each flag, and its variable
    exit_codes: dict[str, int]
    error_schema: dict[str, Any]

    def show(self, context: Context) -> None:
        for command in self.commands:
            words = (*(name.upper() for name in command.arguments), *command.options.values())
            context.say((command.command, "bold"), " ", " ".join(words))
            context.say(command.description.partition("\n")[0], indent=4)
        context.say("Add --json for the input and output schemas.")


@dataclass(frozen=True)
class Script:  # A completion script for a shell.
    script: str

    def show(self, context: Context) -> None:
        print(self.script)  # our own text, whose tabs and escapes the shell needs as they are


async def introspect(*command: str, context: Common) -> Described:
    """Describe every command, with the JSON Schemas of its input and output.

    Args:
        command: Only this command, or this group of them.
    """
    from algochat.cli.schema import Signature

    every, wanted = catalog.operations(), " ".join(command).split()
    chosen = [Signature(op) for op in every if op.command.split()[: len(wanted)] == wanted]
    if not chosen:
        fix = suggest(" ".join(wanted), (operation.command for operation in every))
        raise BadInput("usage", "There is no such command", fix)
    commands = []
    for signature in chosen:
        arguments = signature.arguments
        placed = [name for name, argument in arguments.items() if argument.index is not None]
        commands.append(
            Command(
                signature.operation.command,
                signature.description,
                signature.is_stream,
                placed,
                {name: argument.name for name, argument in arguments.items() if name not in placed},
                signature.input_schema(),
                signature.output_schema(),
            )
        )
    common = parser.build(()).meta.assemble_argument_collection()
    return Described(
        commands,
        {option.name: variable for option in common for variable in option.parameter.env_var or ()},
        {status.name.lower(): status.value for status in Exit},
        _ERROR_SCHEMA,
    )


async def completion(
    shell: Literal["bash", "zsh", "fish", "powershell"], /, *, context: Common
) -> Script:
    """Print a script that completes commands and options in your shell.

    For bash, add this to ~/.bashrc: eval "$(algochat completion bash)"

    Args:
        shell: The shell to write it for.
    """
    return Script(parser.build(catalog.declarations()).generate_completion(shell=shell))


OPERATIONS = (Operation("introspect", introspect), Operation("completion", completion))
