"""Sharing a note, a skill, a file or a card with a wider audience."""
