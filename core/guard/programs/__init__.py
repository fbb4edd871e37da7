"""What the guard knows about programs. One that is not listed asks."""
