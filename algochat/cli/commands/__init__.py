"""The operations. Each module here lists its own in `OPERATIONS`."""
