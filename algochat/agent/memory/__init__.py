"""What an agent remembers: in its store, on chain, and in a room."""
