"""SQL, and the commands of its clients. Only what reads is let through."""

import re

from core.guard.effects import Effects
from core.guard.harms import Harm
from core.guard.words import is_literal

_MAX_SQL_CHARS = 8000  # characters
# MySQL runs what is inside `/*! … */`.
_STRINGS_AND_COMMENTS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--\s[^\n]*|/\*(?!!).*?\*/""", re.DOTALL)
_CLIENT_COMMAND = re.compile(r"^\s*\.\w+[^\n]*|\\[^\n;\\]*", re.MULTILINE)
_READ_ONLY_CLIENT_COMMAND = re.compile(
    r"""\\(d\w*|l|list|x|t|a|z|q|G|c|connect|conninfo|timing|pset|echo|sf)\b[^`]*
    | \.(tables?|(full)?schema|indexes|indices|databases|dbinfo|dump|headers?|mode|width|timer|show|quit|exit)\b.*""",
    re.VERBOSE,
)
_READS = re.compile(
    r"[\s(]*(select|with|show|explain|describe|desc|values|table|from|summarize|use|begin|commit|rollback)\b"
)
_PRAGMA = re.compile(r"\s*pragma\s+((table|index|foreign_key)_\w+\s*\(.*\)|\w+)\s*", re.DOTALL)
_ADDS = re.compile(r"\s*(create\s+(unique\s+|virtual\s+|temp\w*\s+)?(table|index|view)|insert\s+into|analyze)\b")
_CHANGES = re.compile(
    r"""\b(insert|update|delete|merge|drop|alter|create|grant|revoke|into|call|exec|execute|shutdown|kill)\b
    | \btruncate\b(?!\s*\() | \b(pg_(terminate|cancel|reload|drop|promote|read|ls|switch|stat_reset|\w+_reset)\w*|setval
    | set_config|lo_\w+|dblink\w*|load_file|load_extension|writefile|readfile|edit|xp_\w+|drop_\w+)\s*\(""",
    re.VERBOSE,
)
_CREDENTIALS = re.compile(
    r"\b(pg_shadow|pg_authid|authentication_string|password(_hash|_digest)?|passwd|api_?keys?|secrets?)\b"
)


def analyze(source: str, effects: Effects, *, may_add: bool = False) -> None:
    """`may_add` is for a database in the workspace, which may gain tables and rows."""
    effects.commands.append(source.strip())
    if len(source) > _MAX_SQL_CHARS or "\\'" in source:  # databases differ on where such a string ends
        effects.flag_opaque(Harm.UNPARSED)
        return
    for text in _STRINGS_AND_COMMENTS.findall(source):
        if re.fullmatch(r"'[~/.]\S+'", text):  # DuckDB reads files by name
            effects.read(text[1:-1])
    code = _STRINGS_AND_COMMENTS.sub(lambda found: "`" if found[0][0] == "`" else " ", source)
    for command in map(str.strip, _CLIENT_COMMAND.findall(code)):
        if not _READ_ONLY_CLIENT_COMMAND.fullmatch(command):
            effects.flag(Harm.DATA, command.split()[0])
    if not is_literal(code):
        effects.flag_opaque(Harm.DATA, "SQL")
    for statement in filter(str.strip, _CLIENT_COMMAND.sub(";", code).lower().split(";")):
        if may_add and _ADDS.match(statement) and "do update" not in statement:
            effects.read_only = False
        elif _PRAGMA.fullmatch(statement) or statement.split()[:2] == ["show", "create"]:
            continue
        elif not _READS.match(statement) or _CHANGES.search(statement):
            effects.flag(Harm.DATA, statement.split()[0].upper())
        elif _CREDENTIALS.search(statement):
            effects.flag(Harm.SECRET, "SQL")
