"""Turns posts into platform messages and delivers them, within each platform's size and rate limits."""
