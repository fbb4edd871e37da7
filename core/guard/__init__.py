"""Analyses a command or a file write, without running it, and says whether it needs approval."""
