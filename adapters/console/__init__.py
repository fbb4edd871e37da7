"""The terminal as a platform: its adapter, and the rendering of messages. The chat itself is in `gateway.console`."""
