"""What every other layer runs on: background work, waiting, cursors and events."""
