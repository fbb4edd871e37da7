"""Brings a Hermes home over."""
