"""Talks to a language model, or runs a command, and counts the tokens that it uses."""
