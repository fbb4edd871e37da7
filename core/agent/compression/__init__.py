"""Context compression, which replaces the middle of a long session with a summary."""
