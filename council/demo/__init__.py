"""`algochat demo`: the whole product in one run. Read `story.py` first."""
