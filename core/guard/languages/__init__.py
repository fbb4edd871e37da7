"""Analyses the code that a command passes to an interpreter or a database client."""
