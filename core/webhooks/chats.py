"""What chat messages mean for events: another bot's alert may be one, and a reply may continue one's run."""

import logging
from dataclasses import replace

from core.chat.observer import RUN_PREFIX
from core.delivery.outbox import find_slot
from core.platforms.incoming import IncomingEvent, IncomingMessage
from core.runs import rows
from core.runs.run import SourceKind
from core.services import Services
from core.sessions import sessions
from core.storage.sqlite import Tx
from core.webhooks import events, threads
from core.webhooks.events import EventState
from core.webhooks.payloads import WebhookEvent
from core.webhooks.threads import Thread

log = logging.getLogger(__name__)


class EventChats:
    """Implements the inbox's `EventRouter`."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def take_alert(self, tx: Tx, message: IncomingMessage) -> bool:
        from core.webhooks.intake import BacklogFull, Intake

        to, sender = message.to, message.sender
        thread = "" if message.opens_thread else to.thread
        # A bot's answer to us is no alert, or two bots could answer each other for ever.
        if (message.quote and message.quote.ours) or threads.find_in_chat_thread(tx, to):
            return False
        at = replace(to, thread=thread, token="")
        payload = {"text": message.text, "author": sender.name, "author_id": sender.id}
        event, is_taken = WebhookEvent("message", payload, message=at), False
        for name, route in self._services.profile.settings.webhook.routes.items():
            if route.enabled and route.watch == (f"{to.label}:{thread}" if thread else to.label):
                try:
                    accepted = self._services.get(Intake).accept(tx, name, route, event, f"{to.platform}:{message.id}")
                except BacklogFull as error:
                    log.error("The route %s missed an alert: %s", name, error)
                    continue
                stored = events.get(tx, accepted.id)
                is_taken |= stored is not None and stored.state != EventState.IGNORED
        return is_taken

    def find_conversation(self, tx: Tx, event: IncomingEvent) -> tuple[IncomingEvent, str] | None:
        if (thread := threads.find_in_chat_thread(tx, event.to)) and thread.conversation:
            return event, thread.conversation
        if not (isinstance(event, IncomingMessage) and event.quote and event.quote.ours):
            return None
        thread = _thread_of_slot(tx, find_slot(tx, event.to, event.quote.ref) or "")
        if not (thread and thread.conversation and thread.address):
            return None
        if event.opens_thread:  # answered in place, because a thread of its own would belong to no conversation
            event = replace(event, to=replace(event.to, thread=""), opens_thread=False)
        has_same_readers = event.to.private_thread == thread.address.private_thread
        is_beside_it = has_same_readers and event.to.thread in ("", thread.address.thread)
        return (event, thread.conversation) if is_beside_it else None


def _thread_of_slot(tx: Tx, slot: str) -> Thread | None:
    """Return the thread of an event's post, or of the answer to a reply to one."""
    if slot.startswith(f"{SourceKind.WEBHOOK}:"):
        from core.webhooks.source import parse_slot

        return threads.get(tx, parse_slot(slot)[0])
    if slot.startswith(RUN_PREFIX) and (run := rows.get(tx, int(slot.split(":")[1]))):
        return threads.find_by_conversation(tx, sessions.get(tx, run.session).conversation or "")
    return None
