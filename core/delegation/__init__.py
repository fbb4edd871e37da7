"""Subagents, background tasks and goals: runs that other runs, or a command, set going."""
