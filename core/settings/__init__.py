"""Typed settings, one module per area."""
