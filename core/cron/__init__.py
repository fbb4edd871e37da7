"""Scheduled jobs: when each is due, who may ask for what, and where its result goes."""
