"""`talaria migrate hermes`: imports a Hermes home."""
