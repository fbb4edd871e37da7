"""Tracks which terminal chats are open, and cleans up after those that have closed or were killed.

A terminal chat's id is also the host name of its runs. It is never reused.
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
    """Yield the host of a new terminal chat, while holding the lock that shows that the chat is open."""
    host = Host(HostKind.CONSOLE, os.urandom(6).hex())
    with acquire(_lock_file(services, host.name)):
        yield host


def clear_abandoned(services: Services, tx: Tx) -> None:
    """Clean up after each chat whose process has gone.

    Its unfinished runs would otherwise keep its session from being resumed.
    """
    chat_ids = {conversation.chat for conversation in sessions.list_conversations(tx, CONSOLE)}
    chat_ids |= {host for host in rows.hosts_with_open_runs(tx) if host.startswith(f"{HostKind.CONSOLE}-")}
    chat_ids |= inbox_rows.list_chats(tx, CONSOLE) | outbox.list_chats(tx, CONSOLE)
    for chat_id in chat_ids:
        if not is_locked(_lock_file(services, chat_id)):
            clear(services, tx, chat_id)


def stop_runs(services: Services, tx: Tx, chat_id: str) -> None:
    while run := rows.first_open_on(tx, chat_id):
        services.get(Runner).end(tx, run, STOPPED)


def clear(services: Services, tx: Tx, chat_id: str) -> None:
    """Stop a chat's runs and delete its rows. Only its sessions that were used are kept."""
    stop_runs(services, tx, chat_id)
    sessions.delete_conversation(tx, Conversation(CONSOLE, chat_id).key)
    inbox_rows.delete_chat(tx, CONSOLE, chat_id)
    outbox.delete_chat(tx, CONSOLE, chat_id)
    tx.after_commit(lambda: _lock_file(services, chat_id).unlink(missing_ok=True))


def _lock_file(services: Services, chat_id: str) -> Path:
    return services.home.runtime / "chats" / Path(chat_id).name
