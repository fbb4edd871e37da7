"""Loads, checks and edits a profile's `config.yaml` and `.env`."""
