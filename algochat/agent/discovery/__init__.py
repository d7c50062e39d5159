"""Publishes this agent's card and key, and finds those of others."""
