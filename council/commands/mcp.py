"""What a model may do with a council, through `algochat mcp`."""

from contextlib import suppress
from pathlib import Path

from algochat import BadInput
from algochat.cli.config import MAX_CONFIG_BYTES
from algochat.cli.operation import McpTool, McpTools


def _protect(file: Path) -> None:
    """Record the minds' scripts as the agent's own files, so that nothing may change them."""
    import tomllib

    from algochat.cli import folders_of, named_files, own_files, read_text, scripts_of

    # A mistake in the file is explained when the council is convened.
    with suppress(BadInput, ValueError, TypeError, AttributeError):
        data = tomllib.loads(read_text(file, "the council's file", MAX_CONFIG_BYTES))
        for mind in (*data.get("seat", ()), data.get("summariser", {})):
            scripts = set()
            if command := mind.get("command"):
                scripts = scripts_of(command, file.parent)
                own_files.scripts.update(named_files(command, file.parent, every=True))
                own_files.code.add(file.parent)
            if source := mind.get("function", "").rpartition(":")[0]:
                module = source if source.endswith(".py") else f"{source.partition('.')[0]}.py"
                scripts.add(file.parent / module)
            own_files.scripts.update(scripts)
            own_files.code.update(folders_of(scripts))


MCP_TOOLS = McpTools(
    [
        McpTool("council run", ["question", "material", "options"]),
        McpTool("council follow-up", ["question", "run", "material", "options", "open_question"]),
        McpTool("council resume", ["run"]),
        McpTool("cost council", ["question", "material"], read_only=True, foreign=False),
    ],
    file_parameter="config",  # the file can name commands to run, so it is never the model's choice
    protect=_protect,
)
