"""Interfaces for programs: the web page, and the board as an MCP server."""
