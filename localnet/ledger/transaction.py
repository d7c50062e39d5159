"""A signed transaction in canonical form, and the names that it gives its parts."""

from localnet.ledger.encoding import ZERO_ADDRESS, Fields, digest, encode_id, pack

_PARTY_KEYS = ("snd", "rcv", "close", "asnd", "arcv", "aclose")
SIGNATURE_TYPES = ("sig", "msig", "pqsig")  # a stored chain has their positions


def signing_bytes(fields: Fields) -> bytes:
    """What is signed, and hashed for the id, given a transaction's canonical fields."""
    return b"TX" + pack(fields)


def signature_type(signed: Fields) -> str:
    """Which of `SIGNATURE_TYPES` a valid signed transaction has."""
    return "sig" if "sig" in signed else "msig" if "msig" in signed else "pqsig"


class Transaction:
    """A decoded signed transaction, which may or may not be valid.

    The fields that all types share are attributes, and empty when absent. The rest are in `fields`.
    """

    def __init__(self, signed: Fields) -> None:
        self.signed = signed
        self.fields: Fields = signed["txn"]
        self.message = signing_bytes(self.fields)
        self.raw_id = digest(self.message)
        get = self.fields.get
        self.type: str = get("type", "")
        self.sender: bytes = get("snd", ZERO_ADDRESS)
        self.authorizer: bytes = signed.get("sgnr", self.sender)  # whose signature it claims
        self.fee: int = get("fee", 0)
        self.first_valid: int = get("fv", 0)
        self.last_valid: int = get("lv", 0)
        self.note: bytes = get("note", b"")
        self.group: bytes = get("grp", b"")
        self.lease: bytes = get("lx", b"")

    @property
    def id(self) -> str:
        return encode_id(self.raw_id)

    def involves(self, address: bytes) -> bool:
        """Whether the address sends it, or is where money or an asset comes from or goes to."""
        return any(self.fields.get(key) == address for key in _PARTY_KEYS)
