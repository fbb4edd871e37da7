"""The MCP client, which makes the tools of MCP servers available to the agent."""
