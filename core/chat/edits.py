"""Applies a person's edit to a message whose turn has not started."""

import time
from dataclasses import replace

from core.chat import messages
from core.platforms.incoming import IncomingMessage
from core.runs import rows
from core.runs.queue import RunQueue
from core.runs.run import RunSpec, RunState
from core.services import Services
from core.sessions import inbox_holds, inbox_rows, routing
from core.sessions.inbox_event import InboxEvent
from core.settings.platforms import PlatformSettings
from core.storage import records
from core.storage.sqlite import Row, Tx

# The inbox forgets old messages, so an edit of one that was answered would look like a new mention.
MAX_MESSAGE_AGE_SECONDS = 7 * 24 * 3600


def starts_turn(platform: PlatformSettings, edit: IncomingMessage) -> bool:
    """Return whether an edit of a message that is not in the inbox counts as a new message."""
    is_recent = time.time() - edit.sent_at <= MAX_MESSAGE_AGE_SECONDS
    return is_recent and not edit.sender.bot and routing.mentions_bot(platform, edit)


def is_editable(tx: Tx, row: Row) -> bool:
    """Return whether this inbox row is a message that the model has not been given yet."""
    if row["text_length"] is None:
        return False
    run = rows.get(tx, row["run"]) if row["run"] else None
    return row["body"] is not None or (run is not None and run.state is RunState.QUEUED)


def replace_text(services: Services, tx: Tx, row: Row, text: str) -> None:
    """Replace the text of an editable message, wherever it waits: in its inbox row, or in its queued run."""
    text, old_length = services.secrets.mask(text), row["text_length"]
    inbox_rows.set_text_length(tx, row["id"], len(text))
    if row["body"] is None:
        run = rows.get(tx, row["run"])
        assert run is not None
        prompt = messages.with_edited_text(run.spec.prompt, old_length, text)
        services.get(RunQueue).replace_prompt(tx, run, prompt)
        return
    inbox_event = records.load(InboxEvent, row["body"])
    message = messages.message_of(inbox_event)
    edited = replace(message, text=messages.replace_start(message.text, old_length, text))
    inbox_rows.save_body(tx, replace(inbox_event, event=edited), services.secrets)
    if row["work"]:
        spec = records.load(RunSpec, row["work"])
        spec = replace(spec, prompt=messages.with_edited_text(spec.prompt, old_length, text))
        inbox_holds.hold_turn(tx, inbox_event, records.dump(spec))
