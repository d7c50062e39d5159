"""An Agent's memory."""

from algochat.agent.front import Front


class Remembering(Front):
    pass
