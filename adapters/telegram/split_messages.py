"""Regroups a long text that a Telegram client split into several messages, which Telegram does not mark as one."""

from dataclasses import dataclass, replace

from adapters.telegram.rendering import MAX_LENGTH
from core.base.text import utf16_length
from core.platforms.incoming import IncomingMessage
from core.sessions.routing import command_line

MIN_PART_LENGTH = MAX_LENGTH // 2  # a client may split well short of the limit, at the end of a paragraph
MAX_GAP_SECONDS = 2


@dataclass(frozen=True)
class _OpenAlbum:
    id: str
    last_sent_at: float


class SplitMessageGrouper:
    """Puts the parts of a split text in one album, so that they start one turn and one mention covers them all."""

    def __init__(self) -> None:
        self._open_albums: dict[tuple[str, str, str], _OpenAlbum] = {}  # by chat, thread and author

    def assign_album(self, message: IncomingMessage) -> IncomingMessage:
        """Return the message with `album` set if it continues a split text, or is long enough to start one."""
        sent_at = message.sent_at
        self._open_albums = {
            key: album for key, album in self._open_albums.items() if sent_at - album.last_sent_at <= MAX_GAP_SECONDS
        }
        key = (message.to.chat, message.to.thread, message.sender.id)
        previous = self._open_albums.pop(key, None)
        if message.attachments or message.sender.anonymous:
            return message
        album_id = previous.id if previous and command_line(message) is None else ""
        if utf16_length(message.text) >= MIN_PART_LENGTH:
            album_id = album_id or message.id
            self._open_albums[key] = _OpenAlbum(album_id, sent_at)
        return replace(message, album=album_id)
