"""Stores sign-ins to MCP servers, the links that start them, and the runs that wait for one.

A sign-in belongs to an audience, its owner. It is kept in `talaria.db`, which no run can read.
"""

import time
from typing import NamedTuple

from core.platforms.audience import TEAM, Audience
from core.storage.sqlite import Tx


class SignIn(NamedTuple):
    """Names one owner's sign-in to one server. It includes the address, so that tokens never go to another one."""

    owner: Audience
    server: str
    url: str


class Link(NamedTuple):
    """A row of `mcp_links`."""

    state: str
    person: str
    owner: str
    profile: str
    server: str


class Wait(NamedTuple):
    """A row of `mcp_waits`."""

    question: str
    person: str
    audience: str
    profile: str
    server: str


def find_owner(tx: Tx, server: str, url: str, person: str, audience: Audience) -> Audience | None:
    """Return whose sign-in serves this person in this audience, or None if there is none.

    In private, their own comes first. In a room it comes last, because using it there is a crossing.
    """
    own = Audience.person(person)
    shared = [each for each in audience.readable if not each.is_person]
    candidates = (own, *shared) if audience == own else (*shared, own)
    return next((owner for owner in candidates if exists(tx, SignIn(owner, server, url))), None)


def exists(tx: Tx, sign_in: SignIn) -> bool:
    query = """
        SELECT 1 FROM mcp_oauth WHERE owner = ? AND server = ? AND url = ?
        AND kind = 'tokens' AND json_extract(value, '$.tokens') IS NOT NULL
    """
    return bool(tx.value(query, sign_in.owner.key, sign_in.server, sign_in.url))


def list_owned_by(tx: Tx, owner: Audience) -> list[SignIn]:
    query = "SELECT DISTINCT server, url FROM mcp_oauth WHERE owner = ? ORDER BY server"
    return [each for server, url in tx.all(query, owner.key) if exists(tx, each := SignIn(owner, server, url))]


def get_value(tx: Tx, key: str) -> str | None:
    query = "SELECT value FROM mcp_oauth WHERE key = ? AND (expires_at IS NULL OR expires_at > ?)"
    value: str | None = tx.value(query, key, time.time())
    return value


def set_value(tx: Tx, sign_in: SignIn, key: str, kind: str, value: str | None, ttl: int | None = None) -> None:
    """Store a value for `ttl` seconds or for good. None deletes it."""
    tx.run("DELETE FROM mcp_oauth WHERE key = ? OR expires_at <= ?", key, time.time())
    if value is not None:
        expires_at = None if ttl is None else time.time() + ttl
        row = key, sign_in.owner.key, sign_in.server, sign_in.url, kind, value, expires_at
        tx.run("INSERT INTO mcp_oauth VALUES (?, ?, ?, ?, ?, ?, ?)", *row)


def delete(tx: Tx, sign_in: SignIn) -> None:
    """Delete a sign-in, including what was stored for an earlier address of its server."""
    tx.run("DELETE FROM mcp_oauth WHERE owner = ? AND server = ?", sign_in.owner.key, sign_in.server)
    tx.run("DELETE FROM mcp_links WHERE owner = ? AND server = ?", sign_in.owner.key, sign_in.server)


def delete_for_server(tx: Tx, server: str, url: str) -> None:
    tx.run("DELETE FROM mcp_oauth WHERE server = ? AND url = ?", server, url)


def delete_for_person(tx: Tx, person: str) -> None:
    """Delete a person's own sign-ins. Those that they made for a room or the team stay."""
    tx.run("DELETE FROM mcp_oauth WHERE owner = ?", Audience.person(person).key)
    tx.run("DELETE FROM mcp_links WHERE person = ?", person)
    tx.run("DELETE FROM mcp_waits WHERE person = ?", person)


def delete_all(tx: Tx) -> None:
    tx.run("DELETE FROM mcp_oauth")
    tx.run("DELETE FROM mcp_links")


def add_link(tx: Tx, link: Link) -> None:
    """Store a link, which replaces the person's earlier one for the same sign-in."""
    tx.run("REPLACE INTO mcp_links VALUES (?, ?, ?, ?, ?)", *link)


def get_link(tx: Tx, state: str) -> Link | None:
    row = tx.one("SELECT * FROM mcp_links WHERE state = ?", state)
    return Link(*row) if row else None


def delete_link(tx: Tx, state: str) -> None:
    tx.run("DELETE FROM mcp_links WHERE state = ?", state)


def add_wait(tx: Tx, wait: Wait) -> None:
    tx.run("INSERT INTO mcp_waits VALUES (?, ?, ?, ?, ?)", *wait)


def get_wait(tx: Tx, question: str) -> Wait | None:
    row = tx.one("SELECT * FROM mcp_waits WHERE question = ?", question)
    return Wait(*row) if row else None


def list_waiting_questions(tx: Tx, sign_in: SignIn) -> list[str]:
    """Return the open questions of the runs that this sign-in can serve."""
    query = """
        SELECT question FROM mcp_waits w JOIN questions q ON q.id = w.question
        WHERE q.state = 'open' AND server = ? AND ? IN ('person:' || person, audience, ?)
    """
    return [question for (question,) in tx.all(query, sign_in.server, sign_in.owner.key, TEAM.key)]
