"""The messages that have been read from the chain, and the tables that hold them."""
