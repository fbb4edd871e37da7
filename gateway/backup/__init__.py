"""Backing up a home or a profile, and restoring it."""
