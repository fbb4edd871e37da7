"""A confined Chromium for each audience."""
