"""The wiring, the config files and the process."""

VERSION = "0.1.0"
