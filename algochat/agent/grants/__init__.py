"""Authority: grants, policies, approvals and the record of decisions."""
