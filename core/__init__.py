"""The platform-independent part of Talaria."""
