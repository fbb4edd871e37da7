"""Turns a platform's events into commands and runs, and shows those runs in the chat."""
