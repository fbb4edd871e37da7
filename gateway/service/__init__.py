"""Long-lived processes: starting, supervising, monitoring and stopping them, with or without systemd."""
