"""Pytest fixtures for programs that use AlgoChat."""
