"""The built-in tools. Each module holds one toolset, and has the name that the settings use for it."""
