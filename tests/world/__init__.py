"""Everything outside the gateway, on loopback: platforms, a model and the people who talk to the bot."""
