"""Scheduled jobs: when each is due, who may create it, and where its result goes."""
