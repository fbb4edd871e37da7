"""Commands, defined once for every chat and the terminal."""
