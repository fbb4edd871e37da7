"""Works out whom a Hermes session or job belongs to, and which chat it came from."""

import sqlite3
from dataclasses import dataclass

from core.platforms.audience import Audience
from core.platforms.incoming import IncomingMessage
from core.platforms.types import OPERATOR, Address, Author
from core.sessions.routing import NO_TOPIC, conversation_of
from core.sessions.sessions import Conversation
from core.settings.root import Settings
from gateway.hermes.migration import HermesRecord, Migration, decode_json, read_rows

_TERMINAL_SOURCES = ("cli", "tui")
_UNATTENDED_SOURCES = ("cron", "subagent", "kanban", "tool")


def parse_address(origin: HermesRecord) -> Address:
    """Convert a Hermes origin to an address. Without `chat_type`, the chat's id shows whether it is private."""
    platform, chat, thread, user = (
        str(origin.get(key) or "") for key in ("platform", "chat_id", "thread_id", "user_id")
    )
    if platform == "discord" and thread:
        chat = str(origin.get("parent_chat_id") or chat)
    if kind := origin.get("chat_type"):
        direct = kind == "dm"
    else:
        direct = chat == user or {"telegram": chat.isdecimal(), "slack": chat.startswith("D")}.get(platform, False)
    is_general_topic = platform == "telegram" and thread == NO_TOPIC and not direct
    return Address(platform, chat, "" if is_general_topic else thread, direct)


def message_from_origin(origin: HermesRecord) -> IncomingMessage:
    """Build an empty message from a Hermes origin, for the routing and authorization rules to judge."""
    to = parse_address(origin)
    user = str(origin.get("user_id") or (to.chat if to.direct and to.platform == "telegram" else ""))
    return IncomingMessage("", to, Author(user, str(origin.get("user_name") or user)), "")


@dataclass(frozen=True)
class SessionOrigin:
    """The owner and the conversation of one imported session."""

    owner: str
    direct: bool
    conversation: Conversation | None = None
    is_shared: bool = False  # others may have spoken in it too

    @property
    def audience(self) -> Audience:
        """Who may see the session. Any Discord thread may be private, because Hermes does not record that."""
        if (place := self.conversation) is None:
            return Audience.person(self.owner)
        may_be_private = place.platform == "discord" and bool(place.thread)
        at = Address(place.platform, place.chat, place.thread, self.direct, private_thread=may_be_private)
        return Audience.of(at, self.owner)


class SessionOrigins:
    """Finds the origins of the sessions in one `state.db`."""

    def __init__(self, migration: Migration, state: sqlite3.Connection) -> None:
        self._state, self._settings = state, migration.services.profile.settings
        entries = {key: entry for key, entry in migration.read_json("sessions/sessions.json").items() if key[:1] != "_"}
        for row in read_rows(state, "gateway_routing", "updated_at"):
            entries[row["session_key"]] = decode_json(row["entry_json"])
        self.routes: dict[str, HermesRecord] = {
            entry["session_id"]: entry | {"session_key": key}
            for key, entry in entries.items()
            if isinstance(entry, dict) and entry.get("session_id")
        }
        """Hermes's routing entry for each conversation, by the id of its current session."""

    def resolve(self, session: HermesRecord) -> SessionOrigin:
        """Return a session's origin. One that a subagent or a compression started belongs to its parent's owner."""
        has_conversation, seen = not is_subagent(session), set()
        while not (record := self._raw_origin(session)).get("user_id") and session["id"] not in seen:
            seen.add(session["id"])
            query = "SELECT * FROM sessions WHERE id = ?"
            session = self._state.execute(query, [session.get("parent_session_id")]).fetchone() or session
        origin = _parse_origin(self._settings, record)
        return origin if has_conversation else SessionOrigin(origin.owner, origin.direct, is_shared=origin.is_shared)

    def _raw_origin(self, session: HermesRecord) -> HermesRecord:
        """Merge what the session's row, its `origin_json` and its route say. A later one wins."""
        route = self.routes.get(session["id"], {})
        layers = (
            session | {"platform": session["source"]},
            decode_json(session.get("origin_json")),
            route.get("origin"),
        )
        known = {key: value for layer in layers for key, value in (layer or {}).items() if value}
        return known | {"session_key": route.get("session_key") or session.get("session_key") or ""}


def is_subagent(session: HermesRecord) -> bool:
    return session["source"] == "subagent" or "_delegate_from" in (decode_json(session.get("model_config")) or {})


def _parse_origin(settings: Settings, origin: HermesRecord) -> SessionOrigin:
    message = message_from_origin(origin)
    to, user = message.to, message.sender.id
    if to.platform in _TERMINAL_SOURCES:
        return SessionOrigin(OPERATOR.id, True, Conversation(*OPERATOR.id.split(":")))
    if to.platform in _UNATTENDED_SOURCES:
        return SessionOrigin(OPERATOR.id, True)
    owner = f"{to.platform}:{user}" if user else OPERATOR.id
    if not to.chat:  # older versions did not record the chat, so it counts as private
        return SessionOrigin(owner, True, Conversation(to.platform, "", "", user), is_shared=True)
    if not to.direct and user and origin["session_key"].endswith(f":{user}"):  # one person's session in a group
        return SessionOrigin(owner, False, Conversation(to.platform, to.chat, to.thread, user))
    return SessionOrigin(owner, to.direct, conversation_of(settings, message), is_shared=not to.direct)
