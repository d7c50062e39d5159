"""What `ask` shares with the MCP server: JSON arguments, and a job that nobody waits for."""

from dataclasses import dataclass
from typing import Any

from algochat.cli.context import Context
from algochat.cli.job_views import SHORT_ID
from algochat.errors import BadInput
from algochat.units import format_amount


@dataclass(frozen=True)
class Started:  # A job whose request is confirmed, and that nobody waits for.
    job: str  # its id
    paid_microalgos: int

    def show(self, context: Context) -> None:
        paid = f", for {format_amount(self.paid_microalgos)}" if self.paid_microalgos else ""
        context.say(f"Sent as job {self.job}{paid}")
        context.say((f"Follow it with: algochat job wait {self.job[:SHORT_ID]}", "dim"))


def parse_json(text: str, subject: str, fix: str) -> Any:
    from pydantic_core import from_json

    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise BadInput("bad_arguments", f"{subject} not JSON: {error}", fix) from None


def parse_arguments(text: str) -> dict[str, Any]:
    fix = """Write an object in straight quotes, such as '{"path": "auth/login.py"}'"""
    if not isinstance(values := parse_json(text, "The arguments are", fix), dict):
        raise BadInput("bad_arguments", "The arguments are not a JSON object", fix)
    return values
