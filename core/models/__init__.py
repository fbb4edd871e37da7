"""Calls to language models: providers, wire formats, retries, fallback, budgets and mixtures."""
