"""Replaces the middle of a long session by a summary."""
