"""Reads the files that people send: text in any encoding, documents and images."""
