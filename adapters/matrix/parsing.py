"""Parses decrypted room events into the core's types. It makes no calls."""

import html
import json
import re
from dataclasses import replace
from urllib.parse import unquote

from adapters.common.commands import TEXT_COMMAND
from adapters.matrix.events import ACTIONS, EDIT, MESSAGE, POLL, STICKER, THREAD, Event, Json, get
from adapters.matrix.rendering import permalink
from adapters.matrix.rooms import Members
from adapters.matrix.settings import MatrixSettings
from core.platforms.incoming import Attachment, IncomingMessage, Quote
from core.platforms.types import Address, Author

_MAX_INTEGER = 2**53 - 1  # Matrix's own limit, which no homeserver can enforce in an encrypted event
_FILE_TYPES = ("m.file", "m.image", "m.audio", "m.video")
_PILL = re.compile(r"""<a href=["']https://matrix\.to/#/((?:@|%40)[^"'?<>]{1,765})[^<>]{0,300}>([^<>]{0,300})""")
_REPLY_FALLBACK = re.compile(r"\A> [<*].*\n(?>>.*\n)*+\n")  # older clients repeat the message that is answered


def is_message(event: Event) -> bool:
    """Return whether this is a message of its own, and not an edit or a redacted one."""
    return event.type in (MESSAGE, STICKER, POLL) and not (event.is_redacted or event.related(EDIT))


class EventParser:
    """Parses the events of one room."""

    def __init__(self, settings: MatrixSettings, me: str, members: Members, *, direct: bool) -> None:
        self._settings, self._me, self._members, self._direct = settings, me, members, direct

    def address(self, event: Event) -> Address:
        return Address("matrix", event.room, event.related(THREAD), self._direct, reply_to=event.id)

    def author(self, event: Event) -> Author:
        """Matrix marks no account as a bot's. By convention bots send notices."""
        is_notice = event.content.get("msgtype") == "m.notice" and not self._settings.process_notices
        return Author(event.sender, self._members.name_of(event.sender), bot=is_notice or ACTIONS in event.content)

    def message(self, event: Event, quoted: Event | None) -> IncomingMessage:
        to, settings = self.address(event), self._settings
        quote = self.quote(quoted) if quoted else None
        text, is_named = self._without_mention(_text(event), _pills(event.content))
        # A client lists the author of an answered message as mentioned too.
        is_listed = self._me in get(event.content, list, "m.mentions", "user_ids") and not (quote and quote.ours)
        mentioned, is_command = is_named or is_listed, bool(TEXT_COMMAND.match(text))
        wants_thread = settings.auto_thread
        if to.direct:
            wants_thread = settings.dm_auto_thread or (settings.dm_mention_threads and mentioned)
        opens_thread, files = wants_thread and not (to.thread or is_command), _attachments(event.content)
        return IncomingMessage(
            id=event.id,
            to=replace(to, thread=event.id) if opens_thread else to,
            sender=self.author(event),
            text="/" + text[1:] if is_command else text,
            mentioned=mentioned,
            quote=quote,
            attachments=files,
            album=f"{event.sender} {to.thread}" if files and not files[0].voice else "",  # each file is an event
            opens_thread=opens_thread,
            to_someone_else=self._starts_with_another(text, event.content),
            sent_at=event.sent_at,
        )

    def quote(self, event: Event) -> Quote:
        name, ours = self._members.name_of(event.sender), event.sender == self._me
        return Quote(event.id, name, _text(event), ours, _attachments(event.content))

    def history_entry(self, event: Event) -> Quote:
        link, thread = permalink(event.room, event.id), event.related(THREAD)
        return replace(self.quote(event), author_id=event.sender, sent_at=event.sent_at, thread=thread, link=link)

    def _without_mention(self, text: str, pills: list[tuple[str, str]]) -> tuple[str, bool]:
        """Remove the bot's name, and return whether it was there. In the plain text, a mention has several forms."""
        labels = [re.escape(label) for user, label in pills if user == self._me and label.strip()]
        forms = [
            rf"\[[^\[\]\n]{{0,300}}\]\(https://matrix\.to/#/{re.escape(self._me)}\)",
            rf"{re.escape(self._me)}(?![.-]?\w)",
            *(rf"@{re.escape(name)}(?![:.-]?\w)" for name in (self._me[1:].partition(":")[0], self._my_name)),
            *(rf"{label}(?!\w)" for label in labels[:1]),
        ]
        name = rf"(?<![\w/@])(?:{'|'.join(forms)})"
        text, count = re.subn(rf"\A\s*+{name}[:,，：]?| ?{name}", "", text, count=1)
        return text.strip(), bool(count or labels)

    @property
    def _my_name(self) -> str:
        return self._members.name_of(self._me)

    def _starts_with_another(self, text: str, content: Json) -> bool:
        names = [name for user, label in _pills(content) if user != self._me for name in (label, f"[{label}]") if label]
        users = [user for user in get(content, list, "m.mentions", "user_ids") if isinstance(user, str)]
        return text.startswith((*names, *(user for user in users if user and user != self._me)))


def _text(event: Event) -> str:
    """Return a message's words. A file's `body` is its name, unless it has a `filename` too."""
    content, body = event.content, get(event.content, str, "body")
    if event.type == STICKER:
        return f"[Sticker: {body}]"
    if event.type == POLL:
        return f"[Poll]\n{get(content, str, 'org.matrix.msc1767.text') or body}"
    if content.get("msgtype") in _FILE_TYPES and get(content, str, "filename") in ("", body):
        return ""
    if content.get("msgtype") == "m.location":
        return f"{body}\n{get(content, str, 'geo_uri')}"
    return _REPLY_FALLBACK.sub("", body) if event.reply_to else body


def _pills(content: Json) -> list[tuple[str, str]]:
    """Return the user and the label of each mention in a message's HTML, outside a repeated earlier message."""
    markup = get(content, str, "formatted_body").rpartition("</mx-reply>")[2]
    return [(unquote(user), html.unescape(label)) for user, label in _PILL.findall(markup)]


def _attachments(content: Json) -> tuple[Attachment, ...]:
    if content.get("msgtype") not in _FILE_TYPES:
        return ()
    file = get(content, dict, "file")
    source = {"url": get(file or content, str, "url")}
    if file:
        source |= {"key": get(file, str, "key", "k"), "iv": get(file, str, "iv")}
        source |= {"sha256": get(file, str, "hashes", "sha256")}
    name = get(content, str, "filename") or get(content, str, "body") or "file"
    media_type = get(content, str, "info", "mimetype")
    size, is_voice = get(content, int, "info", "size"), "org.matrix.msc3245.voice" in content
    return (
        Attachment(json.dumps(source), name, media_type, int(size) if 0 < size <= _MAX_INTEGER else None, is_voice),
    )
