"""The terminal. Only `screen` and what it imports need rich and prompt-toolkit."""
