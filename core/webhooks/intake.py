"""Stores each event once, and decides what work it brings. The `Dispatcher` starts that work."""

import hashlib
import logging
import os
import time
from dataclasses import dataclass

from core.base.errors import UserError
from core.base.text import Phrase, Text, code, plain_text, shorten, truncate_line
from core.delivery.outbox import Outbox
from core.platforms.types import Post
from core.services import Services
from core.sessions.admins import admin_chats
from core.settings.webhooks import Route
from core.storage import records
from core.storage.sqlite import Tx
from core.webhooks import events, routes, threads
from core.webhooks.events import EventState, Work
from core.webhooks.payloads import WebhookEvent, can_fill, fill, passes

log = logging.getLogger(__name__)

MAX_BACKLOG_EVENTS, MAX_BACKLOG_BYTES = 10_000, 256 * 2**20  # for each route
MAX_TEXT_LENGTH = 20_000
MAX_TITLE_LENGTH = 120
SAME_BODY_SECONDS = 600  # an event with no id is a duplicate if the same body came this recently


class BacklogFull(UserError):
    """A route has too many events whose work has not started."""


@dataclass(frozen=True)
class Accepted:
    id: int
    is_duplicate: bool = False


class Intake:
    """Takes events in any process."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.notifier = events.notifier(services)

    def accept(self, tx: Tx, name: str, route: Route, event: WebhookEvent, sender_id: str) -> Accepted:
        """Store an event, unless the route has had it. `sender_id` is the sender's id for it, and may be empty."""
        digest = hashlib.sha256((sender_id or repr((event.type, event.payload))).encode(errors="replace")).hexdigest()
        since = 0 if sender_id else time.time() - SAME_BODY_SECONDS
        if earlier := events.find_sent_since(tx, name, digest, since):
            return Accepted(earlier, is_duplicate=True)
        count, size = events.backlog(tx, name)
        if count >= MAX_BACKLOG_EVENTS or size >= MAX_BACKLOG_BYTES:
            raise BacklogFull("The route has {count} events waiting. Send this one again later.", count=count)
        mask = self._services.secrets.mask
        body = records.dump(event)
        if mask(body) != body:
            body = records.dump(event := event.masked(mask))
        event_id = events.insert(tx, name, digest, event.type, body)
        try:
            if reason := self.reason_to_ignore(route, event):
                events.set_state(tx, event_id, EventState.IGNORED, reason)
            elif not route.script:
                self.queue(tx, event_id, name, route, event)
        except UserError as error:
            self.fail(tx, event_id, name, error.text)
        tx.after_commit(self.notifier.notify)
        return Accepted(event_id)

    def accept_anew(self, tx: Tx, name: str, route: Route, event: WebhookEvent) -> int:
        """Store an event that must not count as a duplicate, such as a replay."""
        return self.accept(tx, name, route, event, os.urandom(16).hex()).id

    def reason_to_ignore(self, route: Route, event: WebhookEvent) -> str:
        if route.repo and not (route.card or route.prompt):
            return "its route only prompts a look at the pull requests"
        if route.events and event.type not in route.events:
            return "its type is not in `events`"
        for number, test in enumerate(route.filters, 1):
            if not passes(test, event, self._services.home.path):
                return f"it did not pass filter {number}"
        return ""

    def queue(self, tx: Tx, event_id: int, name: str, route: Route, event: WebhookEvent) -> None:
        """Add an event to its thread. Any `UserError` is raised before the first write."""
        to = routes.chat_of(self._services, route, event)
        thread = threads.join(self._services, tx, name, key_of(route, event), to, route.merge_seconds)
        events.set_waiting(tx, event_id, thread, work_of(route, event))

    def fail(self, tx: Tx, event_id: int, name: str, cause: Text) -> None:
        """Record why an event's work cannot start, and tell the admins, in one message a day for each route."""
        events.set_state(tx, event_id, EventState.FAILED, self._services.secrets.mask(plain_text(cause)))
        notice = Phrase(
            "Event {id} of the route {name} failed. {command} says why.",
            id=event_id,
            name=code(name),
            command=code("talaria webhook list"),
        )
        log.warning("%s", plain_text(notice))
        for to in admin_chats(self._services, tx):
            slot = f"webhook-failure:{name}:{to.label}:{time.strftime('%Y-%m-%d')}"
            self._services.get(Outbox).put(tx, to, Post(notice), slot=slot)


def key_of(route: Route, event: WebhookEvent) -> str:
    """Return an event's key. It has none if it lacks a field of the template, so that unrelated events stay apart."""
    return fill(route.key, event) if can_fill(route.key, event) else ""


def work_of(route: Route, event: WebhookEvent) -> Work:
    template = route.prompt or ("{author}: {text}" if route.watch else "{event_type}: {__raw__}")
    is_for_model = not route.deliver_only or route.card is not None
    text = shorten(fill(template, event, quote=is_for_model), MAX_TEXT_LENGTH, whole=None)
    title = truncate_line(fill(route.card.title or template, event), MAX_TITLE_LENGTH) if route.card else ""
    return Work(text, title)
