"""Commands for the rules that this home applies after a grant has passed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from algochat.cli.context import Common, Context
from algochat.cli.operation import Group, Operation

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.grants.policies import HomePolicy


@dataclass(frozen=True)
class StoredRule:  # What happens to a request that needs this scope.
    scope: str
    action: str
    approvers: tuple[str, ...]
    quorum: int
    within_seconds: int


@dataclass(frozen=True)
class Rules:  # One policy, and the tasks that it applies to.
    tasks: tuple[str, ...]
    label: str | None
    rules: list[StoredRule]
    default: str

    @classmethod
    def of(cls, stored: "HomePolicy") -> Self:
        policy = stored.policy
        rules = [
            StoredRule(rule.scope, rule.action, rule.approvers, rule.quorum, rule.seconds)
            for rule in policy.rules
        ]
        default = "block" if policy.blocks_by_default else "proceed"
        return cls(stored.tasks, stored.label, rules, default)

    def show(self, context: Context) -> None:
        bound = f"For {', '.join(self.tasks) or 'the whole home'}"
        context.say((bound, "bold"), f" (label: {self.label})" if self.label else "")
        for rule in self.rules:
            context.say((rule.scope, "bold"), f": {rule.action}", indent=2)
            if rule.approvers:
                people = f"{rule.quorum} of {', '.join(rule.approvers)}"
                context.say(f"by {people}, within {rule.within_seconds:,} seconds", indent=4)
        context.say(f"{'Anything else' if self.rules else 'Everything'}: {self.default}", indent=2)


@dataclass(frozen=True)
class Policies:  # Every policy that is in force.
    policies: list[Rules]

    @classmethod
    def of(cls, agent: "Agent") -> Self:
        return cls([Rules.of(stored) for stored in agent.policies()])

    def show(self, context: Context) -> None:
        for policy in self.policies:
            policy.show(context)
        if not self.policies:
            context.say("No rules. Everything: proceed")


async def show(*, context: Common) -> Policies:
    """Show each policy that is in force for this agent, with its tasks and its label."""
    return Policies.of(await context.start())


async def clear(*, context: Common) -> Policies:
    """Remove every rule, so that whatever a grant allows proceeds. Running workers follow."""
    agent = await context.start()
    agent.clear_policies()
    return Policies.of(agent)


OPERATIONS = (
    Group("policy", "See or clear the rules that apply after a grant has passed."),
    Operation("policy show", show),
    Operation("policy clear", clear),
)
