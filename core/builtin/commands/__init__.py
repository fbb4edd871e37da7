"""The built-in commands, with one module for each family."""
