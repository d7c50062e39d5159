"""Keeps the policy and the tasks that the home stores in step with a configuration file.

A file that has a policy sets it. A file that has none leaves the stored one alone, unless that is
the very policy which this file set before: then its owner has deleted it, and it is taken back.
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
    set_by, key = agent.notebook("policy/files"), str(file.resolve())
    before = to_json(agent.policy())
    is_ours = set_by.get(key) == before
    is_others = not is_ours and before != to_json(Policy())
    if rules is not None or default is not None:
        with blaming(file, "policy"):
            agent.set_policy(rules or (), default=default or "proceed")
        set_by[key] = to_json(agent.policy())
        if is_others and set_by[key] != before:
            log.warning("The policy of %s replaces another that the home held", file)
        return
    if is_ours:
        agent.set_policy(())
        log.warning("%s no longer has a policy, so the one that it set is removed", file)
    elif is_others:
        log.info("The home's policy applies. `algochat policy show` prints it.")
    set_by.pop(key, None)


def take_back_tasks(agent: Agent, file: Path, names: Collection[str]) -> None:
    """Stop offering the tasks that have left the file. The agent's store must be open."""
    declared, key = agent.notebook("tasks/files"), str(file.resolve())
    for name in set(json.loads(declared.get(key, b"[]"))).difference(names):
        agent.remove_task(name)
    declared[key] = to_json(list(names))
