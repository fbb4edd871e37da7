"""Fetches the files of a room's earlier messages."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.chat import media
from core.history.quoting import quoted
from core.platforms.incoming import Quote
from core.platforms.types import Caller
from core.services import Services
from core.sessions.sessions import Session
from core.settings.profiles import Profile


async def fetch(
    services: Services, profile: Profile, caller: Caller, session: Session, platform: str, messages: Sequence[Quote]
) -> list[str]:
    """Store the messages' files for a session, and return a line for each that tells the model where it is."""
    notes = []
    for message in messages:
        for attachment in message.attachments:
            with tempfile.TemporaryDirectory() as scratch:
                file, sender = Path(scratch, media.safe_file_name(attachment)), f"{platform}:{message.author_id}"
                try:
                    await media.download(services, platform, attachment, file)
                    path = await media.store(services, profile, caller, session, file, os.urandom(4).hex(), sender)
                except UserError as error:
                    if is_host_fault(error):
                        raise
                    notes.append(str(error))
                else:
                    notes.append(f"The file {quoted(attachment.name)} is saved as {path}")
    return notes
