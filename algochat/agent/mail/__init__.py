"""Messages: sealing, the outbox, the inbox and the history."""
