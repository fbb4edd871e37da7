"""Who said something to Hermes, and where."""

import sqlite3
from dataclasses import dataclass

from core.chat.routing import NO_TOPIC, conversation_of
from core.chat.sessions import Conversation
from core.chat.vocabulary import OPERATOR, Address, Said, Sender
from core.settings.root import Settings
from gateway.hermes.move import Move, Record, decoded, rows_of

_TERMINAL = ("cli", "tui")
_UNATTENDED = ("cron", "subagent", "kanban", "tool")


def address_of(origin: Record) -> Address:
    platform, chat, thread, user = (
        str(origin.get(key) or "") for key in ("platform", "chat_id", "thread_id", "user_id")
    )
    if platform == "discord" and thread:
        chat = str(origin.get("parent_chat_id") or chat)
    if kind := origin.get("chat_type"):
        direct = kind == "dm"
    else:
        direct = chat == user or {"telegram": chat.isdecimal(), "slack": chat.startswith("D")}.get(platform, False)
    is_general = platform == "telegram" and thread == NO_TOPIC and not direct
    return Address(platform, chat, "" if is_general else thread, direct)


def said_from(origin: Record) -> Said:
    to = address_of(origin)
    user = str(origin.get("user_id") or (to.chat if to.direct and to.platform == "telegram" else ""))
    return Said("", to, Sender(user, str(origin.get("user_name") or user)), "")


@dataclass(frozen=True)
class Place:
    owner: str
    direct: bool
    conversation: Conversation | None = None
    is_shared: bool = False  # others may have spoken in it too


class Origins:
    """Of the sessions in one `state.db`."""

    def __init__(self, move: Move, state: sqlite3.Connection) -> None:
        self._state, self._settings = state, move.services.profile.settings
        entries = {key: entry for key, entry in move.read_json("sessions/sessions.json").items() if key[:1] != "_"}
        for row in rows_of(state, "gateway_routing", "updated_at"):
            entries[row["session_key"]] = decoded(row["entry_json"])
        self.routes: dict[str, Record] = {
            entry["session_id"]: entry | {"session_key": key}
            for key, entry in entries.items()
            if isinstance(entry, dict) and entry.get("session_id")
        }
        """By the id of each conversation's current session."""

    def place_of(self, session: Record) -> Place:
        """A subagent's session, or one that a compression began, belongs to whoever its parent does."""
        is_listed, seen = not is_subagent(session), set()
        while not (origin := self._origin_of(session)).get("user_id") and session["id"] not in seen:
            seen.add(session["id"])
            query = "SELECT * FROM sessions WHERE id = ?"
            session = self._state.execute(query, [session.get("parent_session_id")]).fetchone() or session
        place = _place(self._settings, origin)
        return place if is_listed else Place(place.owner, place.direct, is_shared=place.is_shared)

    def _origin_of(self, session: Record) -> Record:
        route = self.routes.get(session["id"], {})
        layers = (session | {"platform": session["source"]}, decoded(session.get("origin_json")), route.get("origin"))
        known = {key: value for layer in layers for key, value in (layer or {}).items() if value}
        return known | {"session_key": route.get("session_key") or session.get("session_key") or ""}


def is_subagent(session: Record) -> bool:
    return session["source"] == "subagent" or "_delegate_from" in (decoded(session.get("model_config")) or {})


def _place(settings: Settings, origin: Record) -> Place:
    said = said_from(origin)
    to, user = said.to, said.sender.id
    if to.platform in _TERMINAL:
        return Place(OPERATOR.id, True, Conversation(*OPERATOR.id.split(":")))
    if to.platform in _UNATTENDED:
        return Place(OPERATOR.id, True)
    owner = f"{to.platform}:{user}" if user else OPERATOR.id
    if not to.chat:  # older versions did not record it, so it counts as private
        return Place(owner, True, Conversation(to.platform, "", "", user), is_shared=True)
    if not to.direct and user and origin["session_key"].endswith(f":{user}"):  # it must not become the room's
        return Place(owner, False, Conversation(to.platform, to.chat, to.thread, user))
    return Place(owner, to.direct, conversation_of(settings, said), is_shared=not to.direct)
