"""Which terminal chats are open, and clearing up after those that are not.

A seat's name is both the chat's id and the host of its runs. It is never used twice.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from core.base.host import Host, HostKind
from core.delivery import outbox
from core.platforms.types import CONSOLE
from core.runs import rows
from core.runs.run import STOPPED
from core.runs.runner import Runner
from core.services import Services
from core.sessions import inbox_rows, sessions
from core.sessions.sessions import Conversation
from core.storage.file_locks import acquire, is_locked
from core.storage.sqlite import Tx


@contextlib.contextmanager
def open_chat(services: Services) -> Iterator[Host]:
    host = Host(HostKind.CONSOLE, os.urandom(6).hex())
    with acquire(_lock_file(services, host.name)):
        yield host


def clear_abandoned(services: Services, tx: Tx) -> None:
    """A chat that was killed leaves runs that nobody drives, which would keep its session from being resumed."""
    seats = {conversation.chat for conversation in sessions.list_conversations(tx, CONSOLE)}
    seats |= {host for host in rows.hosts_with_open_runs(tx) if host.startswith(f"{HostKind.CONSOLE}-")}
    seats |= inbox_rows.list_chats(tx, CONSOLE) | outbox.list_chats(tx, CONSOLE)
    for seat in seats:
        if not is_locked(_lock_file(services, seat)):
            clear(services, tx, seat)


def stop_runs(services: Services, tx: Tx, chat_id: str) -> None:
    while run := rows.first_open_on(tx, chat_id):
        services.get(Runner).end(tx, run, STOPPED)


def clear(services: Services, tx: Tx, chat_id: str) -> None:
    """Of a chat, only the sessions in which something was said remain."""
    stop_runs(services, tx, chat_id)
    sessions.delete_conversation(tx, Conversation(CONSOLE, chat_id).key)
    inbox_rows.delete_chat(tx, CONSOLE, chat_id)
    outbox.delete_chat(tx, CONSOLE, chat_id)
    tx.after_commit(lambda: _lock_file(services, chat_id).unlink(missing_ok=True))


def _lock_file(services: Services, seat: str) -> Path:
    return services.home.runtime / "chats" / Path(seat).name
