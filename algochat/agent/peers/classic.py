"""Writes to classic AlgoChat clients, and reads what they write."""

from typing import TYPE_CHECKING

from algochat.agent.mail.message import Mode, Opened
from algochat.errors import BadData
from algochat.wire import classic
from algochat.wire.payload import Payload
from algochat.wire.payment import Payment
from algochat.wire.sealed import Frame

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


class ClassicPeers:
    def __init__(self, parts: "Parts") -> None:
        self._session = parts.session
        self._discovery = parts.discovery

    def insists(self, address: str) -> bool:
        """Whether text to this address must go in a classic envelope, even if it has a card."""
        return False

    async def seal(self, to: str, payload: Payload) -> tuple[Mode, list[bytes]]:
        """The notes of one text message, which must land together. Raises NoKey or BadInput."""
        key = await self._discovery.classic_key(to)
        # No preview of the message answered: whoever re-posts an envelope would get its text.
        text = classic.Text(payload.body.decode(), payload.reply_to)
        envelope = classic.seal(classic.encode_text(text), self._session.identity, key)
        return Mode.CLASSIC, [envelope.encode()]

    async def prepare(self, payments: list[Payment]) -> None:
        """Look up what `open` will need for these payments. Raises NodeUnavailable."""

    def open(self, payment: Payment) -> Opened | None:
        """The message that this payment completes, if any. Raises BadData."""
        envelope = classic.Envelope.decode(payment.note)
        if envelope.counter is not None:
            raise BadData("The message needs a pre-shared key, and this agent has none")
        if not payment.is_authentic(self._session.genesis_hash):
            raise BadData("The message is not signed by its sender's own key")
        me = self._session.identity
        own = self._discovery.known_classic_key(payment.sender) or envelope.sender_key
        if envelope.sender_key != own or (own == me.classic_key) != (payment.sender == me.address):
            raise BadData("The envelope was written by someone other than its sender")
        if (text := classic.decode_text(classic.unseal(envelope, me))) is None:
            return None
        payload = Payload.of(text.text, text.reply_to)
        return Opened(
            Mode.CLASSIC, [payment], payload, Frame(b"", 0, payment.amount, payload.encode())
        )
