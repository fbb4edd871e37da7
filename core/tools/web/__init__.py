"""Fetching pages and asking search services. Imported only when a web tool runs."""
