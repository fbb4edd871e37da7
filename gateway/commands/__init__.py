"""Commands about the process and its files."""
