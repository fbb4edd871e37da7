"""Telegram's clients cut a long text into several messages, and nothing marks them as one."""

from dataclasses import replace

from adapters.telegram.rendering import MAX_LENGTH, utf16_length
from core.platforms.types import IncomingMessage
from core.sessions.routing import command_line

MIN_PART_LENGTH = MAX_LENGTH // 2  # a client may cut well short of the limit, at the end of a paragraph
MAX_GAP_SECONDS = 2


class SplitMessageGrouper:
    """Makes such messages an album, so that they are one turn and one mention covers them all."""

    def __init__(self) -> None:
        self._open_albums: dict[
            tuple[str, str, str], tuple[str, float]
        ] = {}  # the album, and when its last part was sent

    def assign_album(self, message: IncomingMessage, sent_at: float) -> IncomingMessage:
        self._open_albums = {
            place: last for place, last in self._open_albums.items() if sent_at - last[1] <= MAX_GAP_SECONDS
        }
        place = message.to.chat, message.to.thread, message.sender.id
        album, _ = self._open_albums.pop(place, ("", 0))
        if message.attachments or message.sender.anonymous:
            return message
        if command_line(message) is not None:
            album = ""
        if utf16_length(message.text) >= MIN_PART_LENGTH:
            self._open_albums[place] = (album := album or message.id), sent_at
        return replace(message, album=album)
