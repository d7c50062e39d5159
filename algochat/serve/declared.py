"""Makes the agent's contacts, roots, pre-shared keys and policy those that its file declares.

The store outlasts the file, so the agent remembers what the file declared last time, and takes
back what has gone from it. What was added some other way stays.
"""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from algochat import Agent, Allowance, BadInput, Policy
from algochat.address import parse_address
from algochat.cli import apply_policy, blaming, own_files, read_text, suggest, take_back_tasks
from algochat.serve.config import AgentConfig
from algochat.serve.log import Reporter
from algochat.serve.peers import Peer

_EVERYTHING = ("all",)
_MAX_LINK_BYTES = 4096
_LONGEST_NAME = 32


class Declared:
    """What the file declares, with its names resolved and key files read. Raises BadInput."""

    def __init__(
        self, config: AgentConfig, file: Path, home_agents: Mapping[str, str], reporter: Reporter
    ) -> None:
        self._reporter = reporter
        self._config, self._file, self._names = config, file, dict(home_agents)
        self._contacts: dict[str, str | None] = {}  # from address to name
        self._links: dict[str, str] = {}
        for name, contact in config.contacts.items():
            with blaming(file, f"contacts.{name}"):
                self._names[name] = address = self._address(contact.address)
                if home_agents.get(name, address) != address:
                    message = f"This home has a different agent called {name}"
                    raise BadInput("ambiguous_name", message, "Choose another name")
                self._contacts[address] = name
                if contact.psk_file:
                    own_files.secrets.add(contact.psk_file)
                    link = read_text(contact.psk_file, "its `psk_file`", _MAX_LINK_BYTES)
                    self._links[address] = link
        with blaming(file, "owner"):
            self.owner = self._address(config.owner) if config.owner else None
        if self.owner:
            self._contacts.setdefault(self.owner, None)
        with blaming(file, "roots"):
            self._roots = {self._address(who): held for who, held in config.roots.items()}
        self.peers: dict[str, Peer] = {}
        for name, peer in config.peers.items():
            with blaming(file, f"peers.{name}"):
                address = parse_address(self._address(peer.address))
                self.peers[name] = peer.model_copy(update={"address": address})
        with blaming(file, "allowance"):
            amount = config.allowance
            self.allowance = None if amount is None else Allowance(amount, "served")
        with blaming(file, "notify"):
            self.notify = [table.resolved(self._address) for table in config.notify]
        with blaming(file, "policy"):
            self._policy = [
                rule.model_copy(update={"approvers": tuple(map(self._address, rule.approvers))})
                for rule in config.policy or ()
            ]

    def remove_undeclared(self, agent: Agent) -> None:
        """Undo what the file no longer declares."""
        self._remove(agent, "roots", self._roots, agent.roots(), agent.distrust_root)
        self._remove(agent, "keys", self._links, agent.contacts(), agent.remove_psk)
        self._remove(agent, "contacts", self._contacts, agent.contacts(), agent.remove_contact)
        take_back_tasks(agent, self._file, self._config.task_keys)

    def apply(self, agent: Agent) -> None:
        for address, name in self._contacts.items():
            with blaming(self._file, f"contacts.{name}" if name else "owner"):
                agent.trust(address, name)
                if address in self._links:
                    agent.add_psk(self._links[address], peer=address)
        with blaming(self._file, "roots"):
            for address, held in self._roots.items():
                if "all" in held and held != _EVERYTHING:
                    fix = "Keep one or the other"
                    raise BadInput("bad_scope", '"all" is listed with scopes', fix)
                if "*" in held:
                    raise BadInput("bad_scope", "A scope starts with a verb", 'Write "all" for any')
                agent.trust_root(address, None if held == _EVERYTHING else held)

    def apply_policy(self, agent: Agent) -> None:
        """Store the file's policy. Unlike `apply`, this needs the agent's store to be open."""
        rules = None if self._config.policy is None else self._policy
        apply_policy(agent, self._file, rules, self._config.default_action)
        if rules is None and self._config.default_action is None and agent.policy() != Policy():
            text = "The home's policy applies. `algochat policy show` prints it."
            self._reporter.note("agent", text)

    def _address(self, who: str) -> str:
        if who in self._names:
            return self._names[who]
        if len(who) > _LONGEST_NAME:  # the agent checks it as an address, and never echoes it
            return who.strip().upper()
        fix = suggest(who, self._names) if self._names else "Give the address"
        fix += f", or make it with `algochat init {who}`"
        message = f"{who} is not an address, a name in [contacts] or an agent of this home"
        raise BadInput("bad_address", message, fix)

    def _remove(
        self,
        agent: Agent,
        kind: str,
        declared: Collection[str],
        present: Collection[str],
        remove: Callable[[str], object],
    ) -> None:
        notebook = agent.notebook("served/declared")
        before = set(notebook.get(kind, b"").decode().split())
        for address in before.difference(declared).intersection(present):
            remove(address)
            text = f"{address} is no longer among the file's {kind}"
            self._reporter.note("removed", text, address)
        notebook[kind] = " ".join(declared).encode()
