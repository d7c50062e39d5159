"""Serves some of the commands to a model, as tools of the Model Context Protocol (MCP).

Read `allowed.py` first: it lists the tools. `server.py` runs them on the agent in `host.py`.
"""
