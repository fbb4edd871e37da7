"""One package for each platform. `NAME.adapter.build(settings)` makes its adapter."""

PLATFORMS = ("telegram", "discord", "slack")
