"""The commands and tools that come with Talaria."""
