"""The checks of `doctor`. They unlock no key, spend nothing and start no network."""

import os
import shlex
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import _algochat_install as installed
from algochat.agent import settings
from algochat.agent.agent import Agent
from algochat.agent.core.clock import SKEW_SECONDS, Clock
from algochat.agent.keys.outside import KeysAtRest
from algochat.agent.standalone import newest_epoch
from algochat.chain.connection import Chain, connect
from algochat.chain.cost import daily_cost
from algochat.chain.indexer import Search
from algochat.chain.network import TESTNET, is_free, is_local, means_localnet, without_secrets
from algochat.cli.context import Context
from algochat.cli.operation import Check, Status
from algochat.errors import AlgoChatError, NodeUnavailable
from algochat.identity import Identity
from algochat.store.database import database_path
from algochat.units import format_amount, parse_amount
from algochat.wire.epoch import note_sizes
from algochat.wire.places import DIRECTORY

_USUAL_LAG_ROUNDS = 10  # about half a minute on a public network
_LOW_MICROALGOS = 10_000  # ten short messages
_SPARE_MEBIBYTES = 4  # what SQLite's log takes before it is folded into the store
_ON_CHAIN = ("genesis", "clock", "indexer", "cost", "funds", "published", "secrecy")
_SET_CLOCK = {"darwin": "sudo sntp -sS time.apple.com", "win32": "w32tm /resync"}.get(
    sys.platform, "sudo timedatectl set-ntp true"
)


class DoctorChecks:
    """Checks the home and then the network, and gives a shell command to fix each fault."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._agents: dict[str, str] = {}

    async def checks(self) -> AsyncIterator[Check]:
        if installed.has_other():
            yield Check("package", "fail", installed.CLASH, installed.repair())
        yield self._keys()
        yield self._permissions()
        yield self._storage()
        try:
            async with connect(settings.find_network(self._context.network)) as chain:
                yield Check("node", "ok", f"It is at round {chain.follower.round}")
                yield self._genesis(chain)
                yield await self._clock(chain)
                yield (indexer := await self._indexer(chain))
                yield self._cost(chain)
                for name, address in self._agents.items():
                    yield await self._funds(chain, name, address)
                    if not is_local(chain.genesis) and (check := self._protection(name)):
                        yield check
                if indexer.status == "fail":
                    for name in ("published", "secrecy"):
                        yield Check(name, "skip", "It needs the indexer")
                else:
                    async for check in self._published(chain):
                        yield check
                    for name, address in self._agents.items():
                        async for check in self._secrecy(chain, name, address):
                            yield check
        except AlgoChatError as error:
            yield self._no_node(error)
            for name in _ON_CHAIN:
                yield Check(name, "skip", "It needs the node")

    def _keys(self) -> Check:
        context = self._context
        try:
            one = context.name or context.household.given
            self._agents = dict([context.whoami()]) if one else context.addresses()
        except AlgoChatError as error:
            name = context.name if error.code == "no_agent" else None
            fix = self._command("init", name) if name else self._command("identity", "list")
            return Check("keys", "fail", str(error), fix)
        if not self._agents:
            return Check("keys", "warn", "This home has no agent", self._command("init", "alice"))
        return Check("keys", "ok", ", ".join(self._agents))

    def _permissions(self) -> Check:
        """Check only our own files, since a home may be any folder and hold others too."""
        home = settings.find_home(self._context.home)
        paths = [path for path in (home / "identities", home / "networks") if path.exists()]
        secrets = (settings.variable(f"{kind}_FILE") for kind in ("MNEMONIC", "PASSPHRASE"))
        paths += [Path(path) for path in secrets if path and Path(path).is_file()]
        shared = [str(path) for path in paths if any(map(_is_shared, (path, *path.rglob("*"))))]
        if not shared:
            return Check("permissions", "ok", "Keys and state are private to you")
        fix = shlex.join(["chmod", "-R", "go-rwx", "--", *shared])
        return Check("permissions", "fail", f"Other users have access in {', '.join(shared)}", fix)

    def _storage(self) -> Check:
        """Write to the home for real, since free space and modes do not tell all."""
        home = settings.find_home(self._context.home)
        stores = sorted(home.glob("networks/*/*.db"))
        nearest = next(folder for folder in (home, *home.absolute().parents) if folder.exists())
        for folder in dict.fromkeys([nearest, *(store.parent for store in stores)]):
            try:
                with TemporaryFile(dir=folder, buffering=0) as file:
                    for _ in range(_SPARE_MEBIBYTES):
                        file.write(os.urandom(1 << 20))  # zeros might take no space
            except OSError as error:
                detail = f"Cannot write to {folder}: {error.strerror}"
                is_denied = isinstance(error, PermissionError)
                fix = ["chmod", "u+rwx", "--"] if is_denied else ["df", "-h", "--"]
                return Check("storage", "fail", detail, shlex.join([*fix, str(folder)]))
        for store in stores:
            if not os.access(store, os.W_OK):
                fix = ["chmod", "u+rw", "--", str(store)]
                return Check("storage", "fail", f"{store} is read-only", shlex.join(fix))
            if not store.stat().st_size:
                detail = f"{store} is empty. Put back a copy, or remove it to start again"
                return Check("storage", "fail", detail, shlex.join(["rm", "--", str(store)]))
        return Check("storage", "ok", "The home can be written to")

    def _no_node(self, error: AlgoChatError) -> Check:
        fix = "algochat doctor --network localnet"
        if error.code == "bad_token":
            fix = f"read -rs ALGOCHAT_TOKEN && export ALGOCHAT_TOKEN && {self._command('doctor')}"
        elif error.code == "node_unreachable" and means_localnet(self._context.network):
            fix = self._command("localnet", "start")
        elif isinstance(error, NodeUnavailable):
            fix = self._command("doctor")
        return Check("node", "fail", str(error), fix)

    def _genesis(self, chain: Chain) -> Check:
        genesis, named = chain.genesis, self._context.network_name
        kind = "localnet" if is_local(genesis) else "testnet" if genesis == TESTNET else "mainnet"
        if named in ("testnet", "mainnet") and named != kind:
            detail = f"The network is called {named}, and its node serves {genesis.id}"
            return Check("genesis", "fail", detail, f"algochat doctor --network {kind}")
        if is_free(genesis):
            return Check("genesis", "ok", f"{genesis.id}, whose money is free")
        fix = 'export ALGOCHAT_BUDGET="1 ALGO"'
        try:
            daily = format_amount(parse_amount(settings.variable("BUDGET") or ""))
        except AlgoChatError:
            detail = f"The money on {genesis.id} is real, and there is no valid daily budget"
            return Check("genesis", "fail", detail, fix)
        return Check("genesis", "ok", f"{genesis.id}, whose money is real: up to {daily} a day")

    async def _clock(self, chain: Chain) -> Check:
        timestamp, lag = await chain.time(), chain.services.algod.clock_lag
        if lag is None and is_local(chain.genesis):
            return Check("clock", "skip", "The node does not date its answers")
        if lag is None:
            lag = timestamp - time.time()
        if abs(lag) >= SKEW_SECONDS:
            way, harm = (
                ("behind", "the grants that it issues end early")
                if lag > 0
                else ("ahead of", "it refuses requests that are in time")
            )
            detail = f"This machine's clock is {abs(lag):,.0f} seconds {way} the node's, so {harm}"
            return Check("clock", "warn", detail, _SET_CLOCK)
        detail = "This machine's clock agrees with the node's"
        if Clock(chain).was_moved_on(timestamp):
            detail += f". The chain's time was moved {timestamp - time.time():,.0f} seconds on"
        return Check("clock", "ok", detail)

    async def _indexer(self, chain: Chain) -> Check:
        again = self._command("doctor")
        try:
            indexed = await chain.indexer.round()
            lag = await chain.latest_round() - indexed
            if indexed:
                await _read_a_page(chain, Search(DIRECTORY, 0, indexed))
        except AlgoChatError as error:
            return Check("indexer", "fail", str(error), again)
        if lag < -_USUAL_LAG_ROUNDS:
            detail = f"It is {-lag} rounds ahead: the node is catching up, or on another network"
            return Check("indexer", "fail", detail, again)
        if lag > _USUAL_LAG_ROUNDS:
            detail = f"It is {lag} rounds behind the node, so catching up is slow"
            return Check("indexer", "warn", detail, again)
        return Check("indexer", "ok", f"Its lag is {max(lag, 0)} rounds")

    def _cost(self, chain: Chain) -> Check:
        try:
            poll_seconds = settings.poll_seconds(None)
        except AlgoChatError as error:
            return Check("cost", "fail", str(error), "unset ALGOCHAT_POLL")
        cost = daily_cost(chain.genesis, len(self._agents) or 1, poll_seconds)
        return Check("cost", "ok", str(cost))

    async def _funds(self, chain: Chain, name: str, address: str) -> Check:
        account = await chain.algod.account(address)
        detail = f"{name} can spend {format_amount(max(account.spendable, 0))}"
        if (signer := account.auth_addr) and not self._has_signer(chain, name, signer):
            detail = f"{name} is rekeyed to {signer}. Import that key, unless it is a thief's"
            fix = self._command("identity", "import", f"{name[:25]}-signer")
            return Check("funds", "fail", detail, fix)
        if account.spendable >= _LOW_MICROALGOS:
            return Check("funds", "ok", detail)
        if is_local(chain.genesis):
            fix = self._command("fund", "--as", name)
        elif chain.genesis == TESTNET:
            fix = f"algokit dispenser fund --receiver {address} --amount 1000000"
        else:
            detail += ". Send ALGO from a wallet to its address"
            fix = self._command("whoami", "--as", name)
        cannot_pay = account.spendable <= 0 and not self._is_person(name)
        return Check("funds", "fail" if cannot_pay else "warn", detail, fix)

    def _has_signer(self, chain: Chain, name: str, signer: str) -> bool:
        """A key file does not show which signers it holds, so this goes by the store's last one."""
        home = self._context.household
        entry = None if home.given else home.keystore.entry(name)
        return signer in home.addresses.values() or bool(
            entry and entry.has_signers and self._at_rest(chain, entry.address).signer == signer
        )

    def _at_rest(self, chain: Chain, address: str) -> KeysAtRest:
        folder = settings.find_store(self._context.home, chain.network)
        return KeysAtRest.of(database_path(folder, address, chain.genesis.hash))

    def _protection(self, name: str) -> Check | None:
        home = self._context.household
        if home.given or (entry := home.keystore.entry(name)) is None or entry.is_protected:
            return None
        fix = self._command("identity", "passphrase", "--as", name)
        return Check("protection", "fail", f"{name} is a throwaway, for localnets only", fix)

    async def _published(self, chain: Chain) -> AsyncIterator[Check]:
        """Look for each card as a stranger would, with a new key that cannot spend."""
        network = replace(chain.network, state_dir=None)
        with TemporaryDirectory() as home:
            stranger = Identity.generate()
            async with Agent(
                "doctor",
                network=network,
                identity=stranger,
                home=home,
                budget="0 ALGO",
                publish=False,
            ).offline() as visitor:
                for name, address in self._agents.items():
                    try:
                        card = await visitor.card(address)
                    except AlgoChatError as error:
                        yield Check("published", "fail", str(error), self._command("doctor"))
                        continue
                    if card:
                        yield Check("published", "ok", f"Others can find the keys of {name}")
                    else:
                        detail = f"{name} has no card here, so nobody can write to it"
                        status: Status = "warn" if self._is_person(name) else "fail"
                        yield Check("published", status, detail, self._command("init", name))

    async def _secrecy(self, chain: Chain, name: str, address: str) -> AsyncIterator[Check]:
        home, keys = self._context.household, self._at_rest(chain, address)
        entry = None if home.given else home.keystore.entry(name)
        try:
            epoch = max(keys.epoch, await newest_epoch(address, chain.network))
        except AlgoChatError as error:
            yield Check("secrecy", "skip", str(error))
            return
        if not (epoch or (entry and entry.recovery)):
            detail = f"{name} has no recovery phrase, so its 25 words open all of its mail"
            if entry and entry.is_protected and not is_local(chain.genesis):
                yield Check(
                    "secrecy", "warn", detail, self._command("identity", "protect", "--as", name)
                )
            else:
                yield Check("secrecy", "ok", detail)
        elif epoch and not keys.has_secret(epoch):
            detail = f"{name} is protected, and this home lacks its key. Give its recovery phrase"
            yield Check(
                "secrecy", "fail", detail, self._command("init", name, "--phrase-file", "-")
            )
        elif keys.is_due:
            yield await self._rotation(chain, name, address, keys.spent_microalgos)
        else:
            yield Check("secrecy", "ok", f"{name} is protected by a recovery phrase")
        if keys.sealed:
            detail = f"{name} has mail under erased keys ({keys.sealed:,}). Its phrase opens that"
            yield Check("sealed", "warn", detail, self._command("identity", "unseal", "--as", name))

    async def _rotation(self, chain: Chain, name: str, address: str, spent: int) -> Check:
        """Check that a rotation which is due can be paid for."""
        tariff = (await chain.algod.params()).tariff
        fee = sum(map(tariff.fee, note_sizes(tariff.note_limit)))
        detail = f"{name} is protected, and its key is due to be replaced for {format_amount(fee)}"
        if (await chain.algod.account(address)).spendable < fee:
            fix = (await self._funds(chain, name, address)).fix or self._command("doctor")
            return Check("secrecy", "fail", f"{detail}, which it lacks", fix)
        budget = None if is_free(chain.genesis) else 0
        with suppress(AlgoChatError):
            budget = parse_amount(settings.variable("BUDGET") or "")
        if budget is not None and spent + fee > budget:
            fix = f'export ALGOCHAT_BUDGET="{format_amount(spent + fee + _LOW_MICROALGOS)}"'
            return Check("secrecy", "fail", f"{detail}, which is over today's budget", fix)
        return Check("secrecy", "ok", f"{detail} when it next runs")

    def _is_person(self, name: str) -> bool:
        entry = self._context.household.keystore.entry(name)
        return entry is not None and entry.role == "person"

    def _command(self, *words: str) -> str:
        """Spell a command for the same home and network, with any secret left out."""
        home, network, options = self._context.home, self._context.network, []
        if home and str(home) != settings.variable("HOME"):
            options += ["--home", str(home)]
        if network and network != settings.variable("NETWORK"):
            options += ["--network", without_secrets(network) or "NETWORK"]
        return shlex.join(["algochat", *words, *options])


async def _read_a_page(chain: Chain, search: Search) -> None:
    """Test the indexer's token and genesis, neither of which a call to /health checks."""
    async for page, _ in chain.indexer.pages(search):
        chain.indexer.read(page, search, chain.genesis.hash)
        break


def _is_shared(path: Path) -> bool:
    try:
        return os.name == "posix" and bool(path.stat().st_mode & 0o077)
    except FileNotFoundError:  # SQLite's side files come and go
        return False
