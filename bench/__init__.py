"""Measures each feature beside its peer. `scripts/bench` runs it."""
