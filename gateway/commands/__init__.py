"""Commands that need the gateway layer: its processes, config files, profiles and backups."""
