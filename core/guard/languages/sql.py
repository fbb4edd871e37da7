"""Finds the SQL statements that change or drop what a database holds."""

import re

_STRINGS_AND_COMMENTS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--\s[^\n]*|/\*(?!!).*?\*/""", re.DOTALL)
_DESTRUCTIVE = re.compile(
    r"\b(drop(?=\s)|truncate(?=\s+\w)|delete(?=\s+from\b)|update(?=\s+(\S+\s+){0,3}set\b)|pg_terminate_backend)",
    re.IGNORECASE,
)


def destructive_keyword(source: str) -> str | None:
    found = _DESTRUCTIVE.search(_STRINGS_AND_COMMENTS.sub(" ", source))
    return found[1].upper() if found else None
