"""Turns one room event into a message or a button press for the core. One that cannot be read yet waits."""

import contextlib
import json
import logging
import time
from dataclasses import asdict, dataclass, replace
from functools import partial

from adapters.common.receiving import retry_receive
from adapters.matrix import history
from adapters.matrix.client import ENCRYPTION_IS_OFF, MatrixClient
from adapters.matrix.events import ACTIONS, ANNOTATION, EDIT, MEMBER, RELATES_TO, THREAD, Event, Undecryptable, get
from adapters.matrix.notices import Notices
from adapters.matrix.parsing import EventParser, is_message
from core.base.durations import DAY
from core.base.text import Phrase
from core.platforms.adapter import AdapterHost, PlatformError, Rejected
from core.platforms.incoming import ButtonPress, IncomingEvent, IncomingMessage
from core.platforms.types import Address, Author
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

WAIT_SECONDS = 30  # for an event's key
OUTAGE_SECONDS = DAY  # for a homeserver that fails on the requests that reading an event needs
MAX_WAITING = 200
_KEY_PREFIX = "waiting:"
_UNREADABLE = Phrase(
    "I could not read your message, most likely because its key did not reach me. Please send it again. If that "
    "fails too, first type /discardsession in Element."
)
_NOT_ALONE = Phrase(
    "This was a private chat, and someone else has been added to it. I will not read or answer here until they are "
    "removed. To talk in a group, invite me to a new room."
)


@dataclass(frozen=True)
class _Waiting:
    """An event that could not be read. Its content is not stored, because the homeserver has it."""

    room: str
    id: str
    thread: str
    sender: str
    subject: str  # its sender is told once about all the messages under one key
    since: float


class Receiver:
    """Passes events to the core."""

    def __init__(self, client: MatrixClient, host: AdapterHost, tasks: Tasks, me: str) -> None:
        self._client, self._host, self._tasks, self._me = client, host, tasks, me
        self._notices = Notices(client)
        self.waiting: dict[str, _Waiting] = {}  # by event id, oldest first

    async def resume(self) -> None:
        saved = [_Waiting(**json.loads(each)) for each in (await self._host.load_state(_KEY_PREFIX)).values()]
        self.waiting = {each.id: each for each in sorted(saved, key=lambda each: each.since)}

    async def on_event(self, event: Event) -> None:
        """Return once the event is stored, is known to be ignored, or is on record as waiting."""
        if event.sender == self._me or event.is_redacted or self._client.settings.ignores(event.sender):
            return
        if (problem := await self._try(event)) and event.id not in self.waiting:
            if isinstance(problem, PlatformError) and len(self.waiting) >= MAX_WAITING:
                raise problem  # the sync is then repeated from this position
            await self._start_waiting(event)

    async def retry_waiting(self) -> None:
        for waiting in list(self.waiting.values()):
            try:
                event = await self._client.fetch_raw(waiting.room, waiting.id)
                problem = await self._try(event) if event else None
            except PlatformError as error:
                problem = error
            is_outage = isinstance(problem, PlatformError) and not isinstance(problem, Rejected)
            if problem is None:
                del self.waiting[waiting.id]
                await self._save(waiting.id, None)
            elif time.time() - waiting.since >= (OUTAGE_SECONDS if is_outage else WAIT_SECONDS):
                del self.waiting[waiting.id]
                self._tasks.start(self._give_up(replace(waiting, subject=waiting.id) if is_outage else waiting))

    async def _try(self, event: Event) -> Undecryptable | PlatformError | None:
        """Handle an event, or return why it cannot be read now."""
        try:
            await retry_receive(partial(self._handle, event))
        except Rejected as error:
            log.info("An event in %s was skipped: %s", event.room, error)
        except (Undecryptable, PlatformError) as error:
            return error
        except Exception:  # skip the event, or it would fail again at every later sync
            log.exception("Event %s could not be read", event.id)
        return None

    async def _handle(self, event: Event) -> None:
        rooms = self._client.rooms
        person = await rooms.person_in(event.room)
        if event.type == MEMBER and not person:
            return
        members = await rooms.members(event.room)
        parser = EventParser(self._client.settings, self._me, members, direct=bool(person))
        if person and (others := members.others_than(person)):
            to, reader = Address("matrix", event.room, direct=True), Author(person, members.name_of(person))
            if await self._host.admits(reader, to):
                self._tasks.start(self._notices.post(to, reader, self._host.translate(_NOT_ALONE), *sorted(others)))
        elif person in ("", event.sender) and (incoming := await self._parse(parser, self._client.decrypt(event))):
            if person and incoming.sender.bot:  # anyone can send a notice, so `allow_bots` would admit any stranger
                return
            receipt, pacer = await self._host.accept(incoming), self._client.pacer
            if receipt.notice and (receipt.admitted or pacer.has_capacity(pacer.optional_reserve)):
                self._tasks.start(self._notices.post(incoming.to, incoming.sender, receipt.notice, event.id))

    async def _parse(self, parser: EventParser, event: Event) -> IncomingEvent | None:
        if target := event.related(ANNOTATION):
            return await self._parse_press(parser, event, target)
        if target := event.related(EDIT):
            return await self._parse_edit(parser, event, target)
        return parser.message(event, await self._find_quoted(event)) if is_message(event) else None

    async def _parse_press(self, parser: EventParser, reaction: Event, target: str) -> ButtonPress | None:
        """The message itself holds its actions, so its buttons outlast a restart. An edit may since have moved them."""
        message = await self._client.fetch_raw(reaction.room, target)
        if message is None or message.sender != self._me:
            return None
        message = await history.as_shown_at(self._client, message, reaction.sent_at)
        key = _plain_emoji(get(reaction.content, str, RELATES_TO, "key"))
        actions = {_plain_emoji(each): action for each, action in get(message.content, dict, ACTIONS).items()}
        if key not in actions:
            return None
        to = replace(parser.address(message), reply_to="")
        return ButtonPress(reaction.id, to, parser.author(reaction), actions[key], message.id)

    async def _parse_edit(self, parser: EventParser, edit: Event, target: str) -> IncomingMessage | None:
        original = await self._client.fetch_raw(edit.room, target)
        if original is None or original.sender != edit.sender:
            return None
        edited = self._client.decrypt(original).with_edit(edit)
        if not is_message(edited):
            return None
        return replace(parser.message(edited, await self._find_quoted(edited)), edited_at=edit.sent_at)

    async def _find_quoted(self, event: Event) -> Event | None:
        """Return the message that this one answers. The first reply in a thread answers the thread's first message.

        Later ones name the reply before them, but only for clients that do not show threads.
        """
        is_fallback = get(event.content, bool, RELATES_TO, "is_falling_back")
        if not event.reply_to or (is_fallback and event.reply_to != event.related(THREAD)):
            return None
        with contextlib.suppress(Undecryptable, Rejected):
            quoted = await self._client.fetch(event.room, event.reply_to)
            if quoted and is_message(quoted) and (quoted.sender == self._me or not is_fallback):
                return quoted
        return None

    async def _start_waiting(self, event: Event) -> None:
        at = Address("matrix", event.room, direct=await self._client.rooms.person_in(event.room) == event.sender)
        if event.type == MEMBER or not await retry_storage(partial(self._host.admits, Author(event.sender, ""), at)):
            return
        subject = event.id if at.direct else get(event.content, str, "session_id")[:100] or event.id
        waiting = _Waiting(event.room, event.id, event.related(THREAD), event.sender, subject, time.time())
        await self._save(event.id, json.dumps(asdict(waiting)))
        if len(self.waiting) < MAX_WAITING:
            self.waiting[event.id] = waiting
        else:
            self._tasks.start(self._give_up(waiting))

    async def _give_up(self, waiting: _Waiting) -> None:
        cause = "" if self._client.keys else f": {ENCRYPTION_IS_OFF}"
        log.warning("A message from %s in %s could not be read%s", waiting.sender, waiting.room, cause)
        to = Address("matrix", waiting.room, waiting.thread, bool(await self._client.rooms.person_in(waiting.room)))
        reader = Author(waiting.sender, waiting.sender)
        await self._notices.post(to, reader, self._host.translate(_UNREADABLE), waiting.sender, waiting.subject)
        await self._save(waiting.id, None)

    async def _save(self, event_id: str, value: str | None) -> None:
        await retry_storage(partial(self._host.save_state, _KEY_PREFIX + event_id, value))


def _plain_emoji(key: str) -> str:
    """Clients differ in whether they add the variation selector."""
    return key.replace("\ufe0f", "")
