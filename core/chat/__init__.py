"""From a platform's event to a command or a run."""
