"""Claims cards and runs their workers."""
