"""Joins AlgoChat to the Agent2Agent protocol (A2A), both ways. It needs the `a2a` extra."""
