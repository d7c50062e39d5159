"""Tasks: asking, serving, and the authority that they need."""
