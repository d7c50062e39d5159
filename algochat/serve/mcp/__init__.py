"""Serves chosen tools of an MCP server as tasks. Import its modules late: they need the extra."""
