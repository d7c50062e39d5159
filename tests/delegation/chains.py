"""Grants with no node. Bad chains are made with a raw signer, since the builder refuses to."""

from dataclasses import replace

from algochat import BadData, Grant, Identity, Refused, draft_grant
from algochat.delegation.check import check, decode
from algochat.delegation.grant import Link

NET, NOW = b"\x07" * 32, 1_800_000_000
PEOPLE = [Identity.from_seed(bytes([n]) * 32) for n in range(1, 19)]
HUMAN, LEAD, CODER, HELPER = PEOPLE[:4]
WORKER = PEOPLE[-1]


def grant(issuer, holder, scopes, **terms):
    draft = draft_grant(issuer.address, holder.address, scopes, genesis_hash=NET, now=NOW, **terms)
    return draft.sign(issuer)


def link(holder=CODER, scopes=("edit:auth",), expires=NOW + 60, hops=0, **limits):
    return Link(holder.address, scopes, expires, hops, bytes(8), **limits)


def forge(parent, signer, link, prefix=b"MX"):
    parent = parent or Grant(NET, signer.address, ())
    unsigned = replace(parent, links=(*parent.links, link))
    return unsigned.with_signature(signer.sign(prefix + unsigned.texts[-1].encode()))


def verdict(chain, needed="edit:auth/a.py", *, caller=None, network=NET, **facts):
    """As a receiver decides, from the bytes."""
    usual = {"roots": {HUMAN.address: None}, "receiver": WORKER.address, "now": NOW, "revoked": ()}
    try:
        chain = decode(chain if isinstance(chain, bytes) else chain.encode(), network)
        check(chain, [needed], caller=caller.address if caller else chain.holder, **usual | facts)
    except Refused as refusal:
        return refusal.code, refusal.link
    except BadData as error:
        return error.code
    return "allowed"


WIDE = grant(HUMAN, LEAD, ["edit:auth", "open-pr"], expires="2h")
NARROW = grant(LEAD, CODER, ["edit:auth/a.py"], parent=WIDE, expires="1h")
