"""Models, their wire formats and their wrappers."""
