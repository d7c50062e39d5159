"""Keeps the policy in the home, where it binds every process until it is changed.

Approvers are stored as addresses. The names that they were given by are kept beside them, so that
the same `set_policy` call cannot come to mean other people.
"""

import json
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache

from algochat.delegation.policy import Policy, Rule
from algochat.errors import BadInput
from algochat.store.database import Database


class StoredPolicy:
    def __init__(self, db: Database, resolve: Callable[[str], str]) -> None:
        self._db = db
        self._resolve = resolve

    def get(self) -> Policy:
        text = self._db.value("SELECT policy FROM policy")
        return _decode(text) if text else Policy()

    def set(self, policy: Policy) -> None:
        """Raises BadInput unless each approver is an address, or a name with its old meaning."""
        names = {who: self._resolve(who) for rule in policy.rules for who in rule.approvers}
        rules = [_with_addresses(rule, names) for rule in policy.rules]
        row = (json.dumps([rules, policy.blocks_by_default]), json.dumps(names))
        stored = self._db.rows("SELECT policy, names FROM policy")
        for name, before in json.loads(stored[0]["names"]).items() if stored else ():
            if names.get(name, before) != before:
                message = f"The approver {name} is {before} in the policy, and now {names[name]}"
                fix = "Give the address that you mean, or run `algochat policy clear` first"
                raise BadInput("bad_policy", message, fix)
        if [row] != list(map(tuple, stored)):
            self._db.run("REPLACE INTO policy VALUES (1, ?, ?)", *row)


def _with_addresses(rule: Rule, names: dict[str, str]) -> dict[str, object]:
    approvers = list(dict.fromkeys(names[who] for who in rule.approvers))
    if approvers and len(approvers) < rule.quorum:
        message = f"The review of {rule.scope} names one person twice"
        raise BadInput("bad_policy", message, "Name as many people as its quorum")
    within = rule.seconds if isinstance(rule.within, timedelta) else rule.within
    return dict(rule) | {"approvers": approvers, "within": within}


@lru_cache(64)
def _decode(text: str) -> Policy:
    rules, blocks_by_default = json.loads(text)
    return Policy(tuple(map(Rule.model_validate, rules)), blocks_by_default)
