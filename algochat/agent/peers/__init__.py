"""Other parties: their cards and keys, the directory, contacts and classic clients."""
