"""`algochat serve`: keeps online an agent that a TOML file describes.

Read `config.py` for the file, then `server.py`. The agent's mind (a model, a command or a function)
answers contacts through `replies.py`, and `tasks.py` runs commands as tasks. `bot.py` does both in
the rooms to which it is added as a bot.
"""

HELP = {"Put models to work": {"serve": "Keep an agent online, with a mind and tasks"}}
