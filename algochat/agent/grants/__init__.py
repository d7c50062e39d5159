"""Authority: grants, policies, approvals and the record of decisions.

Start with `checks.py`. An *action* is anything that a caller wants done. A *grant* is a chain of
signed *links* that passes rights, named by *scopes*, from a root to its holder. A *policy* is the
receiver's own rules, which may block a scope or call for a *review* by people.
"""
