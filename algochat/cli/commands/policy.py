"""Commands for the rules that this home applies after a grant has passed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from algochat.cli.context import Common, Context
from algochat.cli.operation import Group, Operation

if TYPE_CHECKING:
    from algochat.agent.agent import Agent


@dataclass(frozen=True)
class StoredRule:
    scope: str
    action: str
    approvers: tuple[str, ...]
    quorum: int
    within_seconds: int


@dataclass(frozen=True)
class Rules:
    rules: list[StoredRule]
    default: str

    @classmethod
    def of(cls, agent: "Agent") -> Self:
        policy = agent.policy()
        rules = [
            StoredRule(rule.scope, rule.action, rule.approvers, rule.quorum, rule.seconds)
            for rule in policy.rules
        ]
        return cls(rules, "block" if policy.blocks_by_default else "proceed")

    def show(self, context: Context) -> None:
        for rule in self.rules:
            context.say((rule.scope, "bold"), f": {rule.action}")
            if rule.approvers:
                people = f"{rule.quorum} of {', '.join(rule.approvers)}"
                context.say(f"by {people}, within {rule.within_seconds:,} seconds", indent=2)
        context.say(f"{'Anything else' if self.rules else 'No rules. Everything'}: {self.default}")


async def show(*, context: Common) -> Rules:
    """Show the rules of every policy that is stored for this agent."""
    return Rules.of(await context.start())


async def clear(*, context: Common) -> Rules:
    """Remove every rule, so that whatever a grant allows proceeds. Running workers follow."""
    agent = await context.start()
    agent.clear_policies()
    return Rules.of(agent)


OPERATIONS = (
    Group("policy", "See or clear the rules that apply after a grant has passed."),
    Operation("policy show", show),
    Operation("policy clear", clear),
)
