"""Scenarios whose verdicts came from Algorand's own evaluator, replayed over HTTP."""

import hashlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from algosdk import encoding

from algochat.testing import Sandbox
from localnet import Localnet
from localnet.ledger import CONSENSUS
from tests.given_network import GivenNetwork, skip_for
from tests.support import genesis_id, note_limit

VECTORS = Path(__file__).parents[1] / "vectors"
CASES = [
    pytest.param(case, id=case["name"])
    for path in sorted(VECTORS.glob("ledger-cases*.json"))
    for case in json.loads(path.read_text())["cases"]
]
ADDRESS_FIELDS = {"snd", "rcv", "close", "rekey", "arcv", "asnd", "aclose", "fadd", *"mrfc"}
ASSET_FIELDS = {"caid", "xaid", "faid"}
PLAIN_FIELDS = {"type", "fee", "amt", "aamt", "afrz", "t", "dc", "df", "un", "an", "au"}
PARAMS = {"t": "total", "dc": "decimals", "df": "default-frozen", "un": "unit-name", "an": "name"}
PARAMS |= {"au": "url", "m": "manager", "r": "reserve", "f": "freeze", "c": "clawback"}
GENESIS_FLAGS = {
    None: {},
    "wrong_id": {"gen": "other-v1"},
    "no_id": {"gen": None},
    "wrong_hash": {"gh": b"\x01" * 32},
    "no_hash": {"gh": None},
}
# How algod 5 words what the evaluator of 2024 said.
REWORDED = {
    "spend {1000}": "spend 1mA",
    "is not opted in asset 1": "is not opted in asset 1 ",
    **{f"spend {{{algos}000000}}": f"spend {algos}A" for algos in (2, 5, 9)},
    "only have one of Sig or Msig or LogicSig": "have only one type of signature",
}


class Scenario:
    def __init__(self, client, wallets, genesis_id):
        self.client = client
        self.genesis_id = genesis_id
        self.wallets = wallets
        self.assets = {}

    def resolve(self, spec):
        fields = {key: spec[key] for key in spec.keys() & PLAIN_FIELDS}
        fields |= {key: self.wallets[spec[key]].raw for key in spec.keys() & ADDRESS_FIELDS}
        fields |= {key: self.assets.get(spec[key], spec[key]) for key in spec.keys() & ASSET_FIELDS}
        return self.client.canonical(fields)

    async def build(self, spec):
        landing = await self.client.round() + 1
        fields = {
            "rcv": None,
            "fee": None,
            "fv": landing + spec["fv"],
            "lv": landing + spec["lv"],
            "note": spec.get("note", "x" * spec.get("note_len", 0)).encode(),
            "lx": "lx" in spec and hashlib.sha256(spec["lx"].encode()).digest(),
            "apar": self.resolve(spec.get("apar", {})),
        }
        sender = self.wallets[spec["snd"]]
        fields |= self.resolve(spec) | GENESIS_FLAGS[spec.get("genesis")]
        return await self.client.payment(sender, sender, **fields)

    def sign(self, txn, spec):
        signer = self.wallets[spec.get("signer", spec["snd"])]
        if "cosigners" in spec:
            return self.cosign(txn, signer, spec)
        signed = self.client.sign(txn, signer)
        if spec.get("omit_sgnr"):
            del signed["sgnr"]
        if spec.get("sig") == "missing":
            del signed["sig"]
        if spec.get("sig") == "corrupt":
            signed["sig"] = bytes([signed["sig"][0] ^ 1]) + signed["sig"][1:]
        return signed

    def cosign(self, txn, signer, spec):
        canonical, shown = self.client.canonical, signer.terms | spec.get("msig", {})

        def signature(name):
            wallet = self.wallets[shown.get("forged", {}).get(name, name)]
            return wallet.key.sign(self.client.message(txn)).signature

        members = [
            canonical(
                {"pk": self.wallets[name].raw, "s": name in spec["cosigners"] and signature(name)}
            )
            for name in shown["keys"]
        ]
        signed = {
            "msig": canonical({"subsig": members, "thr": shown["thr"], "v": shown.get("v", 1)}),
            "sgnr": signer.raw != txn["snd"] and signer.raw,
            "sig": spec.get("sig") == "also" and signature(shown["keys"][0]),
            "txn": canonical(txn),
        }
        return canonical(signed)

    async def build_group(self, group):
        specs = group["txns"]
        txns = [await self.build(spec) for spec in specs]
        if len(txns) > 1 or group.get("force_group"):
            txns = self.client.group(txns)
        order = group.get("submit", range(len(txns)))
        return [self.sign(txns[index], specs[index]) for index in order]

    async def pending(self, signed):
        txid = self.client.txid(signed["txn"])
        return (await self.client.algod(f"/v2/transactions/pending/{txid}")).body

    async def created(self, signed, place):
        """The id of a new asset. Only the block tells it if the asset has no parameters."""
        pending = await self.pending(signed)
        block = (await self.client.algod(f"/v2/blocks/{pending['confirmed-round']}")).body["block"]
        asset_id = block["txns"][place]["caid"]
        assert pending.get("asset-index") == (asset_id if "apar" in signed["txn"] else None)
        return asset_id

    def wording(self, case, expect, consensus):
        """The evaluator's whole text as a pattern, or a part of it where a current node differs."""
        if consensus == "v42" and case["name"] == "note of 1025 bytes at the minimum fee":
            return "1mA fees is less than 1.001mA"
        if "remark" in case:
            return re.escape(expect["contains"])
        text = expect["error"].replace("<algojig>", f"<{self.genesis_id}>")
        for old, new in REWORDED.items():
            text = text.replace(old, new)
        for name, wallet in self.wallets.items():
            text = text.replace(f"<{name}>", wallet.address)
        pattern = re.escape(text).replace("<hash>", "[A-Z2-7]{52}")
        pattern = pattern.replace(re.escape("{...}"), r"\{.*\}").replace(
            re.escape("(...)"), r"\(.*\)"
        )
        pattern = re.sub(
            r"\d+\\-\\-\d+", r"\\d+--\\d+", pattern
        )  # the oracle's numbers are its own
        return re.sub(r"(round|asset)\\ \d+", r"\1 \\d+", pattern) + "$"

    async def check_account(self, name, final):
        account = await self.client.account(self.wallets[name])
        signer = self.wallets[final["auth"]].address if "auth" in final else None
        assert (account["amount"], account.get("auth-addr")) == (final["amount"], signer)
        held = {self.assets[label]: units for label, units in final.get("holdings", {}).items()}
        assert {holding["asset-id"]: holding["amount"] for holding in account["assets"]} == held
        frozen = {holding["asset-id"] for holding in account["assets"] if holding["is-frozen"]}
        assert frozen == {self.assets[label] for label in final.get("frozen", ())}

    async def check_asset(self, label, final):
        reply = await self.client.algod(f"/v2/assets/{self.assets[label]}")
        if final is None:
            assert reply == (404, {"message": "asset does not exist"})
            return
        found = {key: value for key, value in reply.body["params"].items() if "b64" not in key}
        named = {*ADDRESS_FIELDS, "creator"}
        assert self.client.canonical(found) == {
            PARAMS.get(key, key): self.wallets[value].address if key in named else value
            for key, value in final.items()
        }


@pytest.fixture(params=["v41", "v42"])
def consensus(request):
    return request.param


@pytest.fixture
async def network(consensus, algochat_network):
    """A new Localnet under each consensus, or the given node under the one that it runs."""
    if not algochat_network:
        async with Localnet(consensus=consensus) as net:
            yield net
        return
    async with Sandbox(algochat_network) as sandbox:
        net = GivenNetwork(sandbox)
        if await note_limit(net) != CONSENSUS[consensus].max_note_bytes:
            skip_for(f"consensus {consensus}")
        yield net


@pytest.mark.quiet_chain
@pytest.mark.parametrize("case", CASES)
async def test_the_evaluators_verdict(client, new_wallet, case, consensus):
    wallets = {name: new_wallet() for name in case["accounts"]}
    for name, terms in case.get("multisigs", {}).items():
        keys = b"".join(wallets[member].raw for member in terms["keys"])
        raw = encoding.checksum(b"MultisigAddr" + bytes([1, terms["thr"]]) + keys)
        wallets[name] = SimpleNamespace(raw=raw, address=encoding.encode_address(raw), terms=terms)
    for name, held in case["accounts"].items():
        await client.net.fund(wallets[name].address, held)
    scenario, sent = Scenario(client, wallets, await genesis_id(client.net)), []
    counter = (await client.algod(f"/v2/blocks/{await client.round()}")).body["block"]["tc"]
    for group in case["groups"]:
        expect, before = group["expect"], await client.round()
        resend = group.get("resend")
        sent.append(await scenario.build_group(group) if resend is None else sent[resend])

        reply = await client.send(*sent[-1])

        assert await client.round() == before + expect["accepted"], reply
        if not expect["accepted"]:
            assert reply.status == 400
            assert re.search(scenario.wording(case, expect, consensus), reply.message)
            continue
        assert reply == (200, {"txId": client.txid(sent[-1][0]["txn"])})
        for place, (spec, signed) in enumerate(zip(group["txns"], sent[-1], strict=True)):
            if label := spec.get("creates"):
                scenario.assets[label] = await scenario.created(signed, place)
        for label, offset in expect.get("asset_id_offsets", {}).items():
            assert scenario.assets[label] == counter + offset
        for index, swept in expect.get("closing_amounts", {}).items():
            assert (await scenario.pending(sent[-1][int(index)]))["closing-amount"] == swept

    for name, final in case["final"].items():
        await scenario.check_account(name, final)
    for label, final in case.get("final_assets", {}).items():
        await scenario.check_asset(label, final)
