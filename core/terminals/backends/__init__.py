"""One module for each value of `terminal.backend`."""
