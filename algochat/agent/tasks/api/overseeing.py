"""What a person decides and looks at: roots, signers, approvals and the record."""

from collections.abc import Iterable, Iterator

from algochat.address import parse_address
from algochat.agent.front import Front
from algochat.delegation.approval import Approval, Review
from algochat.delegation.audit import Decision
from algochat.delegation.scope import parse_scopes


class Overseeing(Front):
    def trust_root(self, address: str, scopes: Iterable[str] | None = None) -> None:
        """Let this address's grants count here, for everything or only within `scopes`."""
        root = parse_address(address), None if scopes is None else parse_scopes(scopes)
        self._now_or_on_entry(lambda parts: parts.desk.authority.trust_root(*root))

    def distrust_root(self, address: str) -> None:
        """End all of its grants here, for work in progress too, at its next `require`."""
        root = parse_address(address)
        self._now_or_on_entry(lambda parts: parts.desk.authority.distrust_root(root))

    def roots(self) -> dict[str, tuple[str, ...] | None]:
        """Each trusted root, and the scopes that it is limited to, if it is."""
        return self._parts.desk.authority.roots()

    async def confirm_signer(self, address: str, signer: str) -> None:
        """Let `signer` grant, revoke and approve for a rekeyed account. Raises BadInput.

        Learn it from the account's owner: whoever steals a key can rekey its account too.
        """
        await self._parts.desk.authority.confirm_signer(
            parse_address(address), parse_address(signer)
        )

    def reinstate(self, address: str) -> None:
        """Confirm that an account which was rekeyed is safely back under its own key."""
        self._parts.signers.reinstate(parse_address(address))

    def signers(self) -> dict[str, str | None]:
        """Each account seen to be rekeyed, with its confirmed signer, or None if suspended."""
        return self._parts.signers.all()

    async def reviews(self) -> list[Review]:
        """Catch up, and list the actions that wait for people, here or at other receivers."""
        await self._parts.catch_up()
        return self._parts.desk.reviews.waiting()

    async def review(self, which: str) -> Review:
        """The review with this text form, or whose id starts so. Raises BadInput."""
        await self._parts.catch_up()
        return self._parts.desk.reviews.find(which)

    async def approve(self, review: Review | str) -> None:
        """Sign a yes to this one action, and send it to its receiver."""
        await self._answer(review, approve=True)

    async def deny(self, review: Review | str) -> None:
        """Sign a no, which ends the review whatever others say."""
        await self._answer(review, approve=False)

    async def deliver(self, review: Review, approval: Approval) -> None:
        """Carry an answer that was signed elsewhere to the review's receiver."""
        await self._parts.desk.reviews.deliver(review, approval)

    def audit(self, limit: int | None = None) -> list[Decision]:
        """The receipts of this agent's decisions, or the last `limit` of them, oldest first."""
        return self._parts.desk.journal.latest(limit)

    def export_audit(self) -> Iterator[Decision]:
        """All receipts and one that closes them, for `verify_receipts`."""
        return self._parts.desk.journal.export()

    async def _answer(self, which: Review | str, *, approve: bool) -> None:
        review = await self.review(which) if isinstance(which, str) else which
        await self.deliver(review, review.draft(self.address, approve=approve).sign(self.identity))
