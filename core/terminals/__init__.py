"""Runs commands and accesses files, on this host inside a sandbox or on a remote machine."""
