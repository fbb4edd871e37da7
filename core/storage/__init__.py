"""Databases, their migrations, file locks, and notifications of changes between processes."""
