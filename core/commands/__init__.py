"""The command framework: each command is defined once, and works in every chat and in the terminal."""
