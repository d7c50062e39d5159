"""An Agent's methods for granting, asking, serving and overseeing."""

from algochat.agent.tasks.api.asking import Asking
from algochat.agent.tasks.api.granting import Granting
from algochat.agent.tasks.api.overseeing import Overseeing
from algochat.agent.tasks.api.serving import Serving


class Delegating(Granting, Asking, Serving, Overseeing):
    pass
