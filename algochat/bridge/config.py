"""The schema of a bridge's TOML file."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from algochat import BadInput
from algochat.store.keystore import parse_name
from algochat.tables import Table, Variable, Words
from algochat.units import parse_amount

MAX_USERS = 50  # Each is a running agent, with a database and an account.


def _discord_id(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]{16,18}", text := str(value).strip()):
        fix = "Turn on Developer Mode in Discord, right-click the user or channel, and copy its ID"
        raise BadInput("bad_config", "A Discord id is a number of 17 to 19 digits", fix)
    return int(text)


def _amount(text: str) -> str:
    parse_amount(text)
    return text


DiscordId = Annotated[int, BeforeValidator(_discord_id)]
Name = Annotated[str, AfterValidator(parse_name)]
Amount = Annotated[str, AfterValidator(_amount)]


class BridgeConfig(Table):
    """The whole of a bridge's file."""

    name: Name = "discord"
    agent: str
    channel: DiscordId
    token_env: Variable = "DISCORD_TOKEN"
    users: dict[Name, DiscordId] = Field(default_factory=dict)
    owner: str | None = None
    receivers: Words = ()
    budget: Amount | None = None
    user_budget: Amount | None = None
    messages_per_minute: Annotated[int, Field(ge=1, le=600, strict=True)] = 10

    def key_name(self, user: str) -> str:
        """What a user's identity is called in the home."""
        return f"{self.name}-{user}"

    @model_validator(mode="after")
    def _check_users(self) -> Self:
        if not self.users:
            fix = 'List who may talk to the agent under [users], as in ada = "DISCORD_USER_ID"'
            raise BadInput("bad_config", "No user is listed, so nobody would be heard", fix)
        if len(self.users) > MAX_USERS:
            message = f"A bridge takes up to {MAX_USERS} users"
            raise BadInput("bad_config", message, "Run a second one, with another bot and `name`")
        if len(set(self.users.values())) < len(self.users):
            raise BadInput("bad_config", "Two users have the same id", "List each id once")
        if self.owner is not None and self.owner not in self.users:
            fix = f"Use one of: {', '.join(self.users)}"
            raise BadInput("bad_config", "`owner` is not a name in [users]", fix)
        for user in self.users:
            parse_name(self.key_name(user))
        return self
