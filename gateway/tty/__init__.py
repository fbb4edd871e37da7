"""Printing, prompts and progress lines at a terminal."""
