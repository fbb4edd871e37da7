"""The terminal chat: `talaria chat`."""
