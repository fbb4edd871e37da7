"""Manage MCP servers, and sign in to them."""
