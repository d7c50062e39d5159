"""The first page of help, which also says where each of our commands is declared.

It lets `--help` load no command, and a command load only its own module. Another package gives its
lines for this page through an entry point of their own, so that its commands need not load either.
"""

PLUGIN_COMMANDS = "algochat.commands"  # the entry points that name a package's declarations
PLUGIN_HELP = "algochat.help"  # and those that name its lines, as {heading: {word: text}}

ABOUT = "Identity, private messages, delegation and councils for AI agents, on Algorand."

# Under each heading, a command's first word maps to its module in `commands` and its summary.
SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Start": {
        "init": ("accounts", "Make an agent, or a person's key"),
        "whoami": ("accounts", "Print the agent's name and address"),
        "identity": ("identity", "List, import, export, derive and protect keys"),
        "backup": ("backups", "Write the agent to one encrypted file"),
        "restore": ("backups", "Bring an agent back from a backup"),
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
        "prune": ("messaging", "Remove old mail, and free its space"),
        "room": ("rooms", "Talk in a group"),
        "memory": ("memory", "Keep entries here, on chain or in a room's library"),
    },
    "Delegate": {
        "trust": ("trust", "Choose whose grants count here"),
        "policy": ("policy", "See or clear the rules that apply after a grant"),
        "grant": ("grants", "Issue, narrow, inspect and revoke grants"),
        "ask": ("tasks", "Have another agent do a task"),
        "job": ("jobs", "List, follow, answer and cancel what was asked for"),
        "task": ("tasks", "List another agent's tasks"),
        "approve": ("approvals", "Allow a request that waits for you"),
        "deny": ("approvals", "Refuse a request that waits for you"),
        "audit": ("audit", "See and prove what was allowed and refused"),
    },
    "Put models to work": {
        "mcp": ("mcp", "Give the agent to an MCP host as tools"),
    },
    "Network and money": {
        "localnet": ("network", "Run a free Algorand network on this machine"),
        "fund": ("funding", "Get money to pay fees with"),
        "balance": ("money", "Print what the agent can spend"),
        "pay": ("money", "Pay any address"),
        "sweep": ("money", "Pay out all that the agent can spend"),
        "cost": ("cost", "Price something, or report what was spent"),
    },
    "For programs and shells": {
        "introspect": ("introspect", "Describe every command, with JSON Schemas"),
        "completion": ("introspect", "Print a shell completion script"),
    },
}
MODULES = {word: module for words in SECTIONS.values() for word, (module, _) in words.items()}


def page() -> str:
    """Return the page. Under each heading, the lines of other packages come before ours."""
    from importlib.metadata import entry_points  # slow to import, and most commands do without

    installed = entry_points()
    described = installed.select(group=PLUGIN_HELP)
    sections: dict[str, dict[str, str]] = {heading: {} for heading in SECTIONS}
    for plugin in sorted(described, key=lambda plugin: plugin.name):
        for heading, texts in plugin.load().items():
            sections.setdefault(heading, {}).update(texts)
    for heading, words in SECTIONS.items():
        sections[heading] |= {word: text for word, (_, text) in words.items()}
    others = {
        declared.command.split()[0]
        for plugin in installed.select(group=PLUGIN_COMMANDS)
        if plugin.name not in described.names
        for declared in plugin.load()
        if hasattr(declared, "command")
    }
    lines = ["Usage: algochat COMMAND [OPTIONS]", "", ABOUT]
    for heading, texts in sections.items():
        lines += ["", heading, *(f"  {word:<11} {text}" for word, text in texts.items())]
    if others := others.difference(*sections.values()):
        lines += ["", "From other packages", f"  {', '.join(sorted(others))}"]
    lines += [
        "",
        "Every command takes --json, --home, --network, --as and --non-interactive.",
        "`algochat COMMAND --help` explains one, and `algochat --version` gives the release.",
    ]
    return "\n".join(lines)
