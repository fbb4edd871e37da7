"""Which terminal chats are open, and clearing up after those that are not.

A seat's name is both the chat's id and the host of its runs. It is never used twice.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from core.chat.sessions import Conversation
from core.chat.vocabulary import CONSOLE
from core.host import Host, HostKind
from core.runs.run import STOPPED
from core.services import Services
from core.storage.locks import hold, is_held
from core.storage.sqlite import Tx

_SEATS_WITH_ROWS = """
    SELECT host FROM runs WHERE state != 'ended' AND host GLOB ?1 || '-*'
    UNION SELECT chat FROM inbox WHERE platform = ?1
    UNION SELECT json_extract(parcel, '$.to.chat') FROM outbox WHERE platform = ?1
"""


@contextlib.contextmanager
def take(services: Services) -> Iterator[Host]:
    host = Host(HostKind.CONSOLE, os.urandom(6).hex())
    with hold(_sign_of_life(services, host.name)):
        yield host


def clear_abandoned(services: Services, tx: Tx) -> None:
    """A chat that was killed leaves runs that nobody drives, which would keep its session from being resumed."""
    keys = tx.all("SELECT key FROM conversations WHERE key > ?1 || '|' AND key < ?1 || '}'", CONSOLE)
    seats = {Conversation.of(key).chat for (key,) in keys} | {seat for (seat,) in tx.all(_SEATS_WITH_ROWS, CONSOLE)}
    for seat in seats:
        if not is_held(_sign_of_life(services, seat)):
            clear(services, tx, seat)


def stop_runs(services: Services, tx: Tx, seat: str) -> None:
    while run := tx.value("SELECT id FROM runs WHERE host = ? AND state != 'ended' ORDER BY id", seat):
        services.runner.end(tx, run, STOPPED)


def clear(services: Services, tx: Tx, seat: str) -> None:
    """Of a chat, only the sessions in which something was said remain."""
    stop_runs(services, tx, seat)
    conversation = Conversation(CONSOLE, seat).key
    unused = "title IS NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE session = sessions.id)"
    unused += " AND NOT EXISTS (SELECT 1 FROM entries WHERE session = sessions.id)"
    tx.run("DELETE FROM conversations WHERE key = ?", conversation)
    tx.run(f"DELETE FROM sessions WHERE conversation = ? AND {unused}", conversation)
    tx.run("DELETE FROM outbox WHERE platform = ? AND json_extract(parcel, '$.to.chat') = ?", CONSOLE, seat)
    for table in ("inbox", "shown"):
        tx.run(f"DELETE FROM {table} WHERE platform = ? AND chat = ?", CONSOLE, seat)
    tx.after_commit(lambda: _sign_of_life(services, seat).unlink(missing_ok=True))


def _sign_of_life(services: Services, seat: str) -> Path:
    return services.home.runtime / "chats" / Path(seat).name
