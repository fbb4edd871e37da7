"""The wiring, the config files and the process."""
