"""Removes the secrets from files that a profile's export needs for their other contents."""

import contextlib
import json
import sqlite3
from pathlib import Path

from core.base.errors import UserError
from core.storage.sqlite import Tx
from core.tools.mcp import sign_ins


def delete_sign_ins(database: Path) -> None:
    """Overwrite people's tokens for MCP servers in a copy of `talaria.db`."""
    with contextlib.closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        if (tx := Tx(connection)).value("SELECT 1 FROM sqlite_schema WHERE name = 'mcp_oauth'"):  # version 1 lacks it
            sign_ins.delete_all(tx)


def without_route_secrets(subscriptions: bytes) -> bytes:
    """Return the content of `webhook_subscriptions.json` without each route's secret."""
    try:
        routes = json.loads(subscriptions)
        for route in routes.values():
            route.pop("secret", None)
    except (ValueError, AttributeError, TypeError):
        raise UserError("It is not a JSON object of routes.") from None
    return json.dumps(routes, indent=2).encode()
