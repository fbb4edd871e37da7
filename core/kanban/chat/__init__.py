"""Shows cards in chats, and turns replies into comments."""
