"""The two commands that can rekey or close an account. Neither is ever a model's tool."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from algochat.cli.context import Common, Context, File
from algochat.cli.operation import Operation
from algochat.cli.signing import tell_person
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.custody.recovering import Recovery
    from algochat.agent.custody.retiring import Retirement


@dataclass(frozen=True)
class Recovered:  # An identity whose stolen key has ended.
    name: str
    action: Literal["rekey", "move", "vouch", "finish"]
    stolen: str  # its address before
    address: str
    signer: str
    doubted_round: int
    fingerprint: str  # of its recovery key
    is_followed: bool  # if not, each contact must confirm that fingerprint

    def show(self, context: Context) -> None:
        has_moved = self.address != self.stolen
        if self.action == "finish":
            context.say(f"{self.name} was recovered before. For a second theft, pass --again.")
        if has_moved:
            context.say(f"{self.name} has moved to {self.address}. Its old account is lost.")
        else:
            context.say(f"{self.name} keeps {self.address}, and {self.signer} signs for it.")
        confirm = f'algochat trust recovery {self.stolen} "{self.fingerprint}"'
        if self.is_followed:
            context.say("Its contacts follow by themselves. Where it is a root, have them run:")
        else:
            context.say("Its recovery key was not on its first card, so have each contact run:")
        if has_moved and self.is_followed:
            context.say(f"  algochat trust add {self.address}")
        else:
            context.say(f"  {confirm}")
        if self.is_followed:
            context.say(f"A contact that has used `trust signer` for it may need: {confirm}")
        context.say("Its old grants have ended. Restart it wherever it runs.")
        context.say("Check its card: it is the last that was surely yours, or else its first.")
        context.say("That was for this network only. Run this on each other one that it has used.")


@dataclass(frozen=True)
class Retired:  # An account that is closed.
    address: str
    to: str
    microalgos: int
    entries: int  # of memory on chain, which were destroyed

    def show(self, context: Context) -> None:
        context.say(
            f"{self.address} is closed. {format_amount(self.microalgos)} went to {self.to}."
        )


async def recover(
    name: str | None = None,
    /,
    *,
    phrase_file: File = None,
    since: str | None = None,
    again: bool = False,
    keep_signer: bool = False,
    yes: bool = False,
    context: Common,
) -> Recovered:
    """Take an identity back from a thief, or move it to a new address if the thief was first.

    Args:
        name: The agent, or what to call it in a home that does not have it.
        phrase_file: A file with the recovery phrase. Without one, it is from a pipe or a prompt.
        since: Doubt only what it has sent in this long, such as 3d, and not all that it ever sent.
        again: The key from an earlier recovery has been stolen too.
        keep_signer: Vouch for the key of this home that the account is rekeyed to already.
        yes: Do not ask first.
    """
    from algochat.agent.custody import recovering
    from algochat.cli import phrases

    def confirm(plan: "Recovery") -> None:
        if not yes and plan.action != "finish":
            tell_person(_explain(plan))
            context.confirm("Go on?")

    context.household.refuse_given()
    name = name or context.name or context.whoami()[0]
    done = await recovering.recover(
        name,
        phrases.read_recovery(phrase_file),
        network=await context.find_network(),
        home=context.home,
        since=since,
        again=again,
        keep_signer=keep_signer,
        confirm=confirm,
    )
    return Recovered(**{each: getattr(done, each) for each in Recovered.__annotations__})


def _explain(plan: "Recovery") -> list[str]:
    what = f"This rekeys {plan.stolen} to {plan.signer}, and its old key ends for good."
    if plan.action == "vouch":
        what = f"This names {plan.signer} as the signer of {plan.stolen}, whose own key ends."
    elif plan.action == "move":
        what = (
            f"{plan.stolen} is rekeyed to a key that this home does not hold. If that key is "
            f"yours, say no and import it. This gives the account up for good, for {plan.address}."
        )
    since = "ever" if plan.doubted_round == 1 else f"from round {plan.doubted_round:,} until now"
    return [what, f"Its grants end, and peers will doubt what it sent {since}."]


async def retire(*, to: str, yes: bool = False, context: Common) -> Retired:
    """End this identity for good: withdraw its card, and close its account.

    Args:
        to: The address, or another key of this home, that gets all of its money.
        yes: Do not ask first.
    """
    from algochat.agent.custody import retiring

    def confirm(plan: "Retirement") -> None:
        if not yes:
            lines = [f"This ends {name} for good. Nobody can write to it, and its grants end."]
            if plan.entries:
                lines.append(f"It destroys {plan.entries:,} entries of memory on chain.")
            lines.append(f"{format_amount(plan.microalgos)}, less fees, goes to {plan.to}.")
            tell_person(lines)
            context.confirm("Go on?")

    name, _ = context.whoami()
    done = await retiring.retire(
        context.identity(),
        context.addresses().get(to, to),
        network=await context.find_network(),
        home=context.home,
        confirm=confirm,
    )
    return Retired(**vars(done))


OPERATIONS = (Operation("identity recover", recover), Operation("identity retire", retire))
