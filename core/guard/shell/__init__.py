"""Parses a shell command and expands its words, without running it."""
