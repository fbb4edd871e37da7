"""Keeps a group's identity when it becomes a supergroup, which has a new id and numbers its messages anew."""

from dataclasses import replace

from adapters.telegram.settings import TelegramSettings
from core.platforms.adapter import AdapterHost
from core.platforms.incoming import ButtonPress, IncomingEvent

_KEY_PREFIX = "moved:"
_REF_PREFIX = "s"  # tells a supergroup's message from the old group's message with the same number


class Supergroups:
    """Translates between Telegram's ids and the core's. The core keeps using the old group's id."""

    def __init__(self, settings: TelegramSettings) -> None:
        self._settings = settings
        self.new_ids: dict[str, str] = {}  # by the old one

    async def load(self, host: AdapterHost) -> None:
        for key, new_id in (await host.load_state(_KEY_PREFIX)).items():
            self.new_ids[key.removeprefix(_KEY_PREFIX)] = new_id

    async def save(self, host: AdapterHost, old_id: str, new_id: str) -> None:
        self.new_ids[old_id] = new_id
        await host.save_state(_KEY_PREFIX + old_id, new_id)

    def ref(self, chat: str, sent_in: int, number: int) -> str:
        """Return the ref of a message that was meant for `chat`, and that Telegram put in `sent_in`."""
        return f"{_REF_PREFIX}{number}" if self.new_ids.get(chat) == str(sent_in) else str(number)

    def message_number(self, chat: str, ref: str) -> int | None:
        """Return Telegram's number for a message, or None if the message stayed behind in the old group."""
        if chat in self.new_ids and not ref.startswith(_REF_PREFIX):
            return None
        return int(ref.removeprefix(_REF_PREFIX))

    def in_old_group(self, event: IncomingEvent) -> IncomingEvent:
        """Return a supergroup's event under its old group's id, unless the settings name the new one."""
        to = event.to
        old_id = next((old for old, new in self.new_ids.items() if new == to.chat), None)
        if old_id is None or f'"{to.chat}"' in self._settings.model_dump_json():
            return event
        to = replace(to, chat=old_id, reply_to=_with_prefix(to.reply_to))
        if isinstance(event, ButtonPress):
            return replace(event, to=to, message=_with_prefix(event.message))
        quote = replace(event.quote, ref=_with_prefix(event.quote.ref)) if event.quote else None
        return replace(event, to=to, quote=quote)


def _with_prefix(ref: str) -> str:
    return _REF_PREFIX + ref if ref else ""
