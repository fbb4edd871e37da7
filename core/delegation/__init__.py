"""Subagents, background tasks and goals: runs that another run or a command starts."""
