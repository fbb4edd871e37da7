"""The Slack adapter, built on Bolt and Socket Mode."""
