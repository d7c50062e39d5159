"""The first page of help, which also says where each of our commands is declared.

It lets `--help` load no command, and a command load only its own module. A word that is missing
here still runs, more slowly, and a test names it.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ABOUT = "Identity, private messages, delegation and councils for AI agents, on Algorand."

# Heading, then first word, its module in `commands` (None if the council package has a part in it)
# and what it is for.
SECTIONS: dict[str, dict[str, tuple[str | None, str]]] = {
    "Start": {
        "demo": (None, "Watch it all work, on a free network of its own"),
        "init": ("accounts", "Make an agent, or a person's key"),
        "whoami": ("accounts", "Print the agent's name and address"),
        "identity": ("identity", "List, import, export, derive and protect keys"),
        "doctor": ("doctor", "Find what is wrong, and how to put it right"),
    },
    "Meet": {
        "find": ("peers", "Search the directory of agents"),
        "card": ("peers", "Show an agent's signed card"),
        "publish": ("peers", "Change this agent's card"),
        "contact": ("contacts", "Choose who is heard"),
        "psk": ("contacts", "Add a pre-shared key to the mail with one peer"),
    },
    "Talk": {
        "send": ("messaging", "Send a private message or a file"),
        "inbox": ("messaging", "Print the new messages"),
        "wait": ("messaging", "Wait for the next message"),
        "listen": ("messaging", "Print messages as they come"),
        "history": ("messaging", "Print what was sent and received"),
        "save": ("messaging", "Write a received file to disk"),
        "room": ("rooms", "Talk in a group"),
        "memory": ("memory", "Keep entries here, on chain or in a room's library"),
    },
    "Delegate": {
        "trust": ("trust", "Choose whose grants count here"),
        "policy": ("policy", "See or clear the rules that apply after a grant"),
        "grant": ("grants", "Issue, narrow, inspect and revoke grants"),
        "ask": ("tasks", "Have another agent do a task"),
        "task": ("tasks", "List another agent's tasks, or wait again for one"),
        "approve": ("approvals", "Allow a request that waits for you"),
        "deny": ("approvals", "Refuse a request that waits for you"),
        "audit": ("audit", "See and prove what was allowed and refused"),
    },
    "Put models to work": {
        "council": (None, "Put a question to several agents, and check their verdict"),
        "serve": (None, "Keep an agent online, with a mind and tasks"),
        "mcp": ("mcp", "Give the agent to an MCP host as tools"),
    },
    "Network and money": {
        "localnet": ("network", "Run a free Algorand network on this machine"),
        "fund": ("funding", "Get money to pay fees with"),
        "cost": (None, "Price something, or report what was spent"),
    },
    "For programs and shells": {
        "introspect": ("introspect", "Describe every command, with JSON Schemas"),
        "completion": ("introspect", "Print a shell completion script"),
    },
}
MODULES = {word: module for words in SECTIONS.values() for word, (module, _) in words.items()}


def plugins() -> "EntryPoints":
    from importlib.metadata import entry_points  # slow to import, and most commands do without

    return entry_points(group="algochat.commands")


def page() -> str:
    others = {
        declared.command.split()[0]
        for plugin in plugins()
        if plugin.name != "council"
        for declared in plugin.load()
        if hasattr(declared, "command")
    }
    lines = ["Usage: algochat COMMAND [OPTIONS]", "", ABOUT]
    for heading, words in SECTIONS.items():
        lines += ["", heading, *(f"  {word:<12}{text}" for word, (_, text) in words.items())]
    if others := others - MODULES.keys():
        lines += ["", "From other packages", f"  {', '.join(sorted(others))}"]
    lines += [
        "",
        "Every command takes --json, --home, --network, --as and --non-interactive.",
        "`algochat COMMAND --help` explains one, and `algochat --version` gives the release.",
    ]
    return "\n".join(lines)
