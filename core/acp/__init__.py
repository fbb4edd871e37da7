"""Outside coding agents, which work cards over the Agent Client Protocol (ACP)."""
