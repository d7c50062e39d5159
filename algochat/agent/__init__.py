"""The Agent, and the layers that it is made of. docs/architecture.md describes them."""
