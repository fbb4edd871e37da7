"""Runs: the rows, and the runner that drives them."""
