"""`algochat serve`: an agent that a file describes, kept online."""

HELP = {"Put models to work": {"serve": "Keep an agent online, with a mind and tasks"}}
