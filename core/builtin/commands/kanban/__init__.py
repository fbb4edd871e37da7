"""Work with the task board."""
