"""`talaria setup`, which takes a new user to a first answer in a chat, and `talaria doctor`."""
