"""Each table is written by one package, and adapters, command handlers and tools contain no SQL."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

TABLES_BY_OWNER = {
    "core/agent": "backgrounds held_memories",
    "core/approvals": "approvals grants",
    "core/chat": "adapter_notes restarts",
    "core/cron": "firings heartbeats jobs removed_jobs",
    "core/delegation": "batches children goals watched_processes",
    "core/delivery": "outbox shown",
    "core/history": "kept_messages",
    "core/kanban": (
        "attachments attempts boards cards checkouts comments dispatchers events links pull_requests requests "
        "subscriptions card_notices card_owners card_posts card_sessions card_workers"
    ),
    "core/maintenance": "announced_members upgrade_steps",
    "core/models": "advice budget_totals budget_warnings spending spending_weeks",
    "core/runs": "questions runs",
    "core/search": "entry_vectors entry_words unindexed_entries",
    "core/sessions": (
        "conversations entries inbox paired pairing_misses pairing_requests received_files sessions "
        "web_messages web_sign_ins"
    ),
    "core/sharing": "pending_shares",
    "core/tools": "mcp_links mcp_oauth mcp_waits",
    "core/webhooks": "webhook_events webhook_threads",
    "gateway/hermes": "imported",
}
OWNERS = {table: owner for owner, tables in TABLES_BY_OWNER.items() for table in tables.split()}

# Importing from Hermes and restoring a backup rewrite a whole home.
MAY_WRITE_ANY_TABLE = ("gateway/hermes", "gateway/backup/restore.py")
# These name the table with a variable: the helper `insert`, and the copy of a board to PostgreSQL.
MAY_COMPUTE_TABLE_NAMES = ("core/storage/dialect.py", "core/kanban/postgres_migration.py")
WRITTEN_BY_TRIGGERS = ("spending_weeks",)
WITHOUT_SQL = ("adapters", "core/builtin", "gateway/commands", "gateway/console")

COMPUTED = "{}"
WRITE = re.compile(
    r"\b(?:(?:INSERT(?:\s+OR\s+\w+)?|REPLACE)\s+INTO|DELETE\s+FROM)\s+(\w+|\{\})"
    r"|\bUPDATE(?:\s+OR\s+\w+)?\s+(\w+|\{\})\s+SET\b"
)
QUERY = re.compile(r"\b(?:SELECT|WHERE|PRAGMA)\s|= (?:\?|\$\d|ANY\()")


def sources(*folders):
    for folder in folders:
        files = sorted((ROOT / folder).rglob("*.py"))
        assert files, f"There is no package {folder}."
        for file in files:
            yield file.relative_to(ROOT), ast.parse(file.read_bytes())


def strings_in(tree):
    """Yield each string literal. In an f-string, each expression is replaced by `{}`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else COMPUTED for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def tables_written_in(tree):
    """Find writes in SQL text, and in calls to the board's helper `insert(tx, table, ...)`."""
    tables = {match[1] or match[2] for text in strings_in(tree) for match in WRITE.finditer(text)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "insert":
            table = node.args[1]
            tables.add(table.value if isinstance(table, ast.Constant) else COMPUTED)
    return tables


def has_sql(tree):
    return bool(tables_written_in(tree)) or any(QUERY.search(text) for text in strings_in(tree))


def is_in(path, places):
    return any(path.is_relative_to(place) for place in places)


def test_every_table_in_the_migrations_has_an_owner():
    tables, dropped = set(), set()
    for migration in (ROOT / "core/storage/migrations").rglob("*.sql"):
        tables.update(re.findall(r"CREATE (?:VIRTUAL )?TABLE (?:IF NOT EXISTS )?(\w+)", migration.read_text()))
        dropped.update(re.findall(r"DROP TABLE (\w+)", migration.read_text()))

    assert tables - dropped == set(OWNERS)


def test_a_table_is_written_only_by_its_owner():
    writers = {table: [] for table in (*OWNERS, COMPUTED)}
    for path, tree in sources("adapters", "core", "gateway"):
        for table in tables_written_in(tree) & writers.keys():
            writers[table].append(path)

    misplaced = []
    for table, paths in writers.items():
        owners = MAY_COMPUTE_TABLE_NAMES if table == COMPUTED else [OWNERS[table]]
        is_written = table in WRITTEN_BY_TRIGGERS or any(is_in(path, owners) for path in paths)
        assert is_written, f"The owner of {table} never writes it."
        misplaced += [f"{path} writes {table}" for path in paths if not is_in(path, (*owners, *MAY_WRITE_ANY_TABLE))]
    assert not misplaced, "Call a function in the package that owns the table."


def test_adapters_command_handlers_and_tools_contain_no_sql():
    assert [str(path) for path, tree in sources(*WITHOUT_SQL) if has_sql(tree)] == []


@pytest.mark.parametrize(
    ("code", "tables"),
    [
        ('tx.run("INSERT OR IGNORE INTO inbox VALUES (?)", 1)', {"inbox"}),
        ('tx.run("REPLACE INTO paired VALUES (?)", 1)', {"paired"}),
        ('tx.run("""UPDATE OR IGNORE runs\n    SET step = 1""")', {"runs"}),
        ('tx.run("INSERT INTO jobs VALUES (1) ON CONFLICT DO UPDATE SET paused = 1")', {"jobs"}),
        ('tx.run(f"DELETE FROM entries WHERE {condition}")', {"entries"}),
        ('tx.run(f"DELETE FROM {table}")', {COMPUTED}),
        ('insert(tx, "cards", id=1)', {"cards"}),
        ('tx.all("SELECT * FROM cards FOR UPDATE")', set()),
        ('board.cards("id = ANY($1)", ids)', set()),
    ],
)
def test_the_scan_finds_each_form_of_sql(code, tables):
    tree = ast.parse(code)

    assert has_sql(tree)
    assert tables_written_in(tree) == tables
