"""Database clients and migration tools."""

import re

from core.guard.harms import Harm
from core.guard.languages import sql
from core.guard.programs.rules import Flags, ProgramCall, RuleTable, Verbs
from core.guard.words import UNKNOWN

_MONGO_CHANGES = re.compile(r"\.(drop\w*|delete\w+|remove|update\w+|replaceOne)\s*\(")
_REDIS_CHANGES = {"flushall", "flushdb", "del", "unlink", "shutdown"}


def _sql_client(call: ProgramCall) -> str:
    """Any argument may be SQL, also one that is attached to its flag."""
    for text in (*(re.sub(r"^-\w|^--[\w-]+=", "", word) for word in call.words), call.stdin or ""):
        call.effects.commands.append(text.strip())
        if keyword := sql.destructive_keyword(text):
            call.effects.flag(Harm.DATA, keyword)
    return UNKNOWN


def _embedded_database(call: ProgramCall) -> str:
    """SQLite and DuckDB, whose database is a file that a checkpoint may hold."""
    file, *statements = call.parse("-c -cmd -init -separator", "-csv -column -json").operands or [":memory:"]
    call.effects.commands += statements
    return UNKNOWN if call.effects.can_undo_changes_to(file) else _sql_client(call)


def _mongo(call: ProgramCall) -> str:
    return call.flag(Harm.DATA) if _MONGO_CHANGES.search(" ".join((*call.words, call.stdin or ""))) else UNKNOWN


def _redis(call: ProgramCall) -> str:
    command = call.parse("-h -p -n -a -u -s --user --pass", stop_at_operand=True).operands or (call.stdin or "").split()
    return call.flag(Harm.DATA) if "".join(command[:1]).lower() in _REDIS_CHANGES else UNKNOWN


PROGRAMS: RuleTable = {
    "psql pgcli mysql mariadb mycli clickhouse-client snowsql sqlcmd cqlsh trino": _sql_client,
    "sqlite3 duckdb litecli": _embedded_database,
    "mongo mongosh": _mongo,
    "redis-cli valkey-cli": _redis,
    "dropdb pg_resetwal pg_dropcluster": Harm.DATA,
    "pg_restore mongorestore": Flags("-c --clean --drop", Harm.DATA),
    "kafka-topics kafka-topics.sh": Flags("--delete", Harm.DATA),
    "mysqladmin bq etcdctl rabbitmqctl": Verbs("drop rm del delete_* purge_* reset", Harm.DATA),
    "alembic flask flyway liquibase dbmate prisma": Verbs("downgrade clean drop* reset", Harm.DATA),
    "rails rake": Verbs("db:drop db:reset db:purge db:schema:load", Harm.DATA),
    "manage.py django-admin": Verbs("flush zero", Harm.DATA, depth=3),
}
