"""The guard's rules for individual programs. A program with no rule runs."""
