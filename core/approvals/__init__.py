"""Judging a call, and asking an admin about it."""
