"""The loop, and what it puts before the model."""
