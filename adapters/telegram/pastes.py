"""Telegram's clients cut a long text into several messages, and nothing marks them as one."""

from dataclasses import replace

from adapters.telegram.rendering import MOST_UNITS, units
from core.chat.routing import command_line
from core.chat.vocabulary import Said

LEAST_UNITS = MOST_UNITS // 2  # a client may cut well short of the limit, at the end of a paragraph
GAP_SECONDS = 2


class Pastes:
    """Makes such messages an album, so that they are one turn and one mention covers them all."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str, str], tuple[str, float]] = {}  # the album, and when its last part was sent

    def grouped(self, said: Said, sent_at: float) -> Said:
        self._open = {place: last for place, last in self._open.items() if sent_at - last[1] <= GAP_SECONDS}
        place = said.to.chat, said.to.thread, said.sender.id
        album, _ = self._open.pop(place, ("", 0))
        if said.attachments or said.sender.anonymous:
            return said
        if command_line(said) is not None:
            album = ""
        if units(said.text) >= LEAST_UNITS:
            self._open[place] = (album := album or said.id), sent_at
        return replace(said, album=album)
