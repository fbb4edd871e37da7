"""Database clients and migration tools."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from core.guard.harms import Harm
from core.guard.languages import sql
from core.guard.programs.rules import (
    CHANGES_FILES,
    HARMLESS,
    ProgramCall,
    ProgramRule,
    RuleTable,
    Subcommands,
    allow_only,
)
from core.guard.words import UNKNOWN, is_literal, word_set

_REDIS_READS = """
    ping info dbsize time get mget strlen exists type ttl pttl keys scan hget hmget hgetall hkeys hvals hlen hscan llen
    lrange lindex scard smembers sismember sscan zcard zrange zrevrange zrangebyscore zscore zcount xlen xrange xinfo
    object role lastsave monitor
"""
_MONGO_READS = word_set(
    """
    find findOne count countDocuments estimatedDocumentCount distinct aggregate limit skip sort pretty toArray explain
    stats serverStatus version status getIndexes getCollection getCollectionNames getSiblingDB print printjson
    ObjectId ISODate Date stringify forEach
    """
)


@dataclass(frozen=True)
class SqlClient:
    statements: str  # flags whose value is SQL
    values: str = ""
    files: str = ""  # flags that name a file of SQL
    writes: str = ""

    def __call__(self, call: ProgramCall) -> str:
        given = call.parse(f"{self.statements} {self.values} {self.files} {self.writes}")
        for file in given.values(self.writes):
            call.effects.write(file)
        _analyze_sql(call, [*given.values(self.statements), *(UNKNOWN for _ in given.values(self.files))])
        return UNKNOWN


def _analyze_sql(call: ProgramCall, statements: Sequence[str], *, may_add: bool = False) -> None:
    for text in (*statements, call.stdin or ""):
        sql.analyze(text, call.effects, may_add=may_add)


def _embedded_database(call: ProgramCall) -> str:
    """SQLite and DuckDB, whose database is a file."""
    flags = "-c -s -cmd -init -f -separator -nullvalue -newline"
    given = call.parse(flags, "-csv -json -column -list -line -box -table -header -markdown -readonly -ascii -stats")
    file, *statements = given.operands or [":memory:"]
    call.effects.read(file)
    statements += [*given.values("-c -s -cmd"), *(UNKNOWN for _ in given.values("-init -f"))]
    _analyze_sql(call, statements, may_add=call.effects.is_in_writable_zone(file))
    return UNKNOWN


def _mongo(call: ProgramCall) -> str:
    given = call.parse("--eval --host --port -u --username -p --password --authenticationDatabase -f --file")
    source = "\n".join([*given.values("--eval"), call.stdin or ""])
    called = set(re.findall(r"([\w\]]*)\s*\(", source)) - {""}
    runs_file = given.has("-f --file") or any(name.endswith(".js") for name in given.operands)
    if runs_file or not is_literal(source) or called - _MONGO_READS or re.search(r"\$(out|merge)\b", source):
        call.flag(Harm.DATA)
    return UNKNOWN


def _redis(call: ProgramCall) -> str:
    given = call.parse("-h -p -n -a -u -s -r -i --user --pass --pattern --count", stop_at_operand=True)
    words = [word.lower() for word in given.operands]
    lists = words[:2] in (["client", "list"], ["slowlog", "get"], ["cluster", "info"], ["cluster", "nodes"])
    lists |= words[:1] == ["memory"] or (words[:2] == ["config", "get"] and not re.search(r"pass|auth|^\*$", words[-1]))
    if words:
        return UNKNOWN if lists or words[0] in _REDIS_READS.split() else call.flag(Harm.DATA)
    return UNKNOWN if given.has("--scan --bigkeys --stat --latency") else call.flag(Harm.DATA)


def _bigquery(call: ProgramCall) -> str:
    _analyze_sql(call, call.parse().operands)
    return ProgramRule(risky_flags="--destination_table --replace", harm=Harm.DATA)(call)


PROGRAMS: RuleTable = {
    "psql pgcli": SqlClient("-c --command", "-h -p -U -d -v -F -P", "-f --file", "-o --output -L --log-file"),
    "mysql mariadb mycli": SqlClient("-e --execute --init-command", "-h -P -u -D -S", writes="--tee"),
    "clickhouse-client snowsql": SqlClient("-q --query", "-h", "--queries-file -f"),
    "sqlcmd": SqlClient("-Q -q", "-S -U -P -d", "-i", "-o"),
    "cqlsh trino": SqlClient("-e --execute", files="-f --file"),
    "sqlite3 duckdb litecli": _embedded_database,
    "csvsql": ProgramRule(risky_flags="--db --insert", harm=Harm.DATA),
    "mongo mongosh": _mongo,
    "redis-cli valkey-cli": _redis,
    "bq": Subcommands({"ls show head version": HARMLESS, "query": _bigquery}, Harm.DATA),
    "pg_isready": HARMLESS,
    "pg_dump": ProgramRule(values="-h -p -U -d -t -n -F", writes="-f --file"),
    "mysqldump": ProgramRule(
        values="-h -P -u", writes="-r --result-file", risky_flags="--delete-master-logs --delete-source-logs"
    ),
    "pg_restore": ProgramRule(required_flags="-l --list", harm=Harm.DATA),
    "pg_ctl": allow_only("status", Harm.SERVICE, "-D"),
    "mysqladmin": lambda call: (
        UNKNOWN
        if set(call.parse("-h -P -u").operands) <= {"ping", "status", "version", "processlist", "extended-status"}
        else call.flag(Harm.DATA)
    ),
    "rabbitmqctl": allow_only("status list_* cluster_status", Harm.DATA),
    "kafka-topics kafka-topics.sh kafka-consumer-groups kafka-consumer-groups.sh": ProgramRule(
        required_flags="--list --describe", harm=Harm.DATA
    ),
    "dropdb createdb mongorestore mongoimport mysqlimport pg_resetwal pg_dropcluster etcdctl influx": Harm.DATA,
    "createuser dropuser": Harm.ACCESS,
    "alembic": Subcommands(
        {"current history heads branches show check": HARMLESS, "revision": CHANGES_FILES}, Harm.DATA, "-c --config"
    ),
    "flyway liquibase dbmate goose": allow_only("info status validate history version", Harm.DATA),
    "prisma": Subcommands(
        {"generate validate format version": CHANGES_FILES, "migrate": allow_only("status diff", Harm.DATA)}, Harm.DATA
    ),
    "dbt": Subcommands(
        {"compile parse ls list debug deps test docs show": ProgramRule(runs_project_code=True)}, Harm.DATA
    ),
    "dvc": allow_only("status diff dag list ls metrics params version", Harm.DATA),
}
