"""Reads the agent's own address, and hands what comes to the layers below and to the program."""
