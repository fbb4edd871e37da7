"""Erasing sessions, revoking users and deleting old rows."""
