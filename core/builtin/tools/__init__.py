"""One module per toolset, named as the settings name it."""
