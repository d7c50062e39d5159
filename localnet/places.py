"""The names in a chain's directory. The user may keep other things there, so all are marked."""

CHAIN = "localnet-chain.sqlite"
STATE = "localnet-state"  # for clients, and gone with the chain
LOCK = "localnet.lock"  # held by whichever process runs the chain
