"""Authorizes risky tool calls: approval requests, grants, smart mode and the audit log."""
