"""The application: its command line, config files and processes, built on `core` and `adapters`."""

VERSION = "0.1.0"
