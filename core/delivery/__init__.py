"""From a post to messages in a chat, within the platform's limits."""
