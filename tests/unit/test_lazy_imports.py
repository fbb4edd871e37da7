"""An import inside a function must put off a heavy dependency. Any other only hides what a module needs."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEAVY = {
    *("azure", "botocore", "google"),
    *("aiogram", "aiohttp", "aiohttp_socks", "apscheduler", "asyncpg", "daytona", "discord", "httpx", "lxml", "mcp"),
    *("modal", "pathspec", "prometheus_client", "prompt_toolkit", "pydantic", "pydantic_settings", "rich", "ruamel"),
    *("slack_bolt", "slack_sdk", "trafilatura", "tree_sitter", "cryptography", "dulwich"),
    *("anydoc", "chardet", "filetype", "olefile", "pdf_inspector", "pi_heif", "pypdfium2", "vodozemac"),
}
# Our own modules that are slow to import, and that many processes or gateways never use.
HEAVY_MODULES = {
    *("core.cron.firings", "core.kanban.chat.relay", "core.kanban.dispatch.briefing", "core.kanban.dispatch.goals"),
    *("core.models.embeddings", "core.network.credentials", "core.search.words", "core.search.vectors"),
    *("core.terminals.checkpoints", "core.terminals.remote", "core.terminals.terminals"),
    *("core.runs.questions", "core.sessions.web_messages", "core.tools.tool"),
    *("core.approvals.approvals", "core.kanban.cards.transaction", "core.models.mixture", "core.terminals.machine"),
    *("core.models.messages", "core.sessions.membership", "core.webhooks.intake"),
    *("core.cron.jobs", "core.terminals.snapshots"),
}


@cache
def modules():
    files = (file for package in ("adapters", "core", "gateway") for file in sorted((ROOT / package).rglob("*.py")))
    return {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(file.read_bytes())
        for file in files
    }


def imported_by(statement):
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    return []


@cache
def heavy_packages_of(name):
    """The heavy packages and modules that importing this module loads."""
    if name not in modules():
        return frozenset(HEAVY & {name.partition(".")[0]})
    names = (each for statement in modules()[name].body for each in imported_by(statement))
    return frozenset(HEAVY_MODULES & {name}).union(*map(heavy_packages_of, names))


def imports_in_functions(tree):
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return {node for function in functions for node in ast.walk(function) if imported_by(node)}


def puts_off_a_heavy_package(module, statement):
    if {name.partition(".")[0] for name in imported_by(statement)} & HEAVY:
        return True
    return any(heavy_packages_of(name) - heavy_packages_of(module) for name in imported_by(statement))


def test_every_import_inside_a_function_puts_off_a_heavy_dependency():
    needless = [
        f"{module}:{statement.lineno}: {ast.unparse(statement)}"
        for module, tree in modules().items()
        for statement in imports_in_functions(tree)
        if not puts_off_a_heavy_package(module, statement)
    ]
    assert not needless, "Move these to the top of their modules:\n" + "\n".join(needless)
