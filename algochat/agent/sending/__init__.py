"""Seals a message for its receiver, and limits what is sent in reply to others."""
