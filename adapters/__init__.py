"""One package for each built-in platform. Each defines its `Platform` as `NAME.platform.PLATFORM`."""

PLATFORMS = ("telegram", "discord", "slack", "matrix", "web")
