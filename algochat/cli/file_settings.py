"""Keeps the policy and the tasks that the home stores in step with a configuration file.

A file's policy is stored under the file's path as its label. So a file that no longer has a policy
takes back the one that it set, and leaves all others alone.
"""

import json
import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from pydantic_core import to_json

from algochat.agent.agent import Agent
from algochat.cli.config import blaming
from algochat.delegation.policy import Policy, Rule

log = logging.getLogger("algochat")


def apply_policy(
    agent: Agent,
    file: Path,
    rules: Iterable[Rule] | None,
    default: Literal["proceed", "block"] | None,
) -> None:
    """None stands for a key that the file leaves out. The agent's store must be open."""
    label = str(file.resolve())
    if rules is not None or default is not None:
        with blaming(file, "policy"):
            agent.set_policy(rules or (), default=default or "proceed", label=label)
    elif agent.clear_policies(label):
        log.warning("%s no longer has a policy, so the one that it set is removed", file)
    elif agent.policy() != Policy():
        log.info("The home's policy applies. `algochat policy show` prints it.")


def take_back_tasks(agent: Agent, file: Path, names: Collection[str]) -> None:
    """Stop offering the tasks that have left the file. The agent's store must be open."""
    declared, key = agent.notebook("tasks/files"), str(file.resolve())
    for name in set(json.loads(declared.get(key, b"[]"))).difference(names):
        agent.remove_task(name)
    declared[key] = to_json(list(names))
