"""Downloads a message's attachments: files are stored read-only, images go to the model, and audio is transcribed."""

import asyncio
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.base.text import Phrase, Text, code, lines, shorten
from core.delivery.outbox import Outbox
from core.history import quoting
from core.models.factory import ModelFactory
from core.models.messages import Image, User
from core.parsers.encodings import decode
from core.parsers.file_types import media_type_of
from core.parsers.images import fit_image
from core.parsers.short_files import read_short_text
from core.platforms.adapter import DownloadsFiles, PlatformError, RateLimited, Rejected
from core.platforms.incoming import Attachment, IncomingMessage
from core.platforms.types import Caller, Post
from core.services import Services
from core.sessions import received_files
from core.sessions.inbox_event import InboxEvent
from core.sessions.sessions import Session
from core.sessions.upload_limits import within_upload_limits
from core.settings.profiles import Profile
from core.terminals import stored_files
from core.terminals.terminals import Terminals

MAX_DOWNLOAD_ATTEMPTS = 3
MAX_RETRY_WAIT_SECONDS = 10
MAX_SHOWN_CHARACTERS = 12_000  # of one message's files; the model reads longer ones with a tool


@dataclass(frozen=True)
class _FetchedAttachment:
    note: str  # tells the model what was attached
    text: str = ""  # a transcription, or pasted text
    image: Image | None = None
    content: str = ""  # the whole text of a short file
    problem: Text = ""  # tells the sender why the model gets only the file's path


async def prompt_with_attachments(
    services: Services, inbox_event: InboxEvent, message: IncomingMessage, text: str
) -> User:
    """Build a prompt from `text` and the attachments of the message and of the message that it quotes.

    Raises `UserError` if none of the message's own attachments can be downloaded. If only some fail, the author is told
    which.
    """
    quoted = message.quote.attachments if message.quote and not message.quote.ours else ()
    notes: list[str] = []
    texts = [text]
    images: list[Image] = []
    failures: dict[int, Text] = {}
    problems: list[Text] = []
    characters_left = MAX_SHOWN_CHARACTERS if text else 0  # with no words, nobody has asked about the file yet
    for number, attachment in enumerate((*message.attachments, *quoted)):
        sender = message.quote.author if message.quote and number >= len(message.attachments) else inbox_event.caller.id
        try:
            fetched = await _fetch(services, inbox_event, attachment, number, sender, characters_left)
        except UserError as error:
            if is_host_fault(error):
                raise
            failures[number] = error.text
            notes.append(f"[{safe_file_name(attachment)} could not be fetched.]")
            continue
        if fetched.problem:
            problems.append(fetched.problem)
        if fetched.image:
            images.append(fetched.image)
        if number < len(message.attachments):
            notes.append(f"[{fetched.note}]")
            texts.append(fetched.text)
        else:
            notes.append(f"[In the quoted message. {fetched.note} {fetched.text}".rstrip() + "]")
        if fetched.content:
            notes.append(quoting.format_file_text(fetched.content))
            characters_left -= len(fetched.content)
    if message.attachments and all(number in failures for number in range(len(message.attachments))):
        raise UserError("Your message was not read. {causes}", causes=lines(*failures.values()))
    if failures or problems:
        notice = Post(lines(*failures.values(), *problems))
        await services.get(Outbox).send(inbox_event.to, notice, slot=f"unfetched:{inbox_event.id}")
    if text := "\n".join(filter(None, texts)):
        return User(text, tuple(images), "\n".join(notes))
    return User("\n".join(notes), tuple(images))


async def read_attachments(
    services: Services, inbox_event: InboxEvent, message: IncomingMessage
) -> tuple[list[str], list[tuple[str, bytes]]]:
    """Return the transcriptions of a message's voice notes, and its other files as (name, content).

    This is for a message that does not go to the agent, so the caller stores the files.
    """
    transcriptions: list[str] = []
    files: list[tuple[str, bytes]] = []
    for attachment in message.attachments:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, safe_file_name(attachment))
            await download(services, inbox_event.to.platform, attachment, file)
            if attachment.voice:
                transcriptions.append(await _transcribe(services, inbox_event, file))
            else:
                with within_upload_limits(services, inbox_event.caller, file.stat().st_size):
                    files.append((file.name, await asyncio.to_thread(file.read_bytes)))
    return transcriptions, files


async def _fetch(
    services: Services, inbox_event: InboxEvent, attachment: Attachment, number: int, sender: str, max_length: int
) -> _FetchedAttachment:
    """Download and store an attachment. Its text is included if it has at most `max_length` characters."""
    name, folder = safe_file_name(attachment), services.home.images
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        file = Path(scratch, name)
        await download(services, inbox_event.to.platform, attachment, file)
        if attachment.voice:
            if not (transcription := await _transcribe(services, inbox_event, file)):
                raise UserError("No speech was recognised in that voice note.")
            return _FetchedAttachment("A voice note, transcribed.", transcription)
        if attachment.pasted and file.stat().st_size <= services.profile.settings.message_limits.characters:
            return _FetchedAttachment("With pasted text.", await asyncio.to_thread(decode, file.read_bytes()))
        path = await _store(services, inbox_event, file, f"{inbox_event.id}-{number + 1}", sender)
        fetched = await _interpret(services, inbox_event, attachment, file, path)
        if max_length and not (fetched.image or fetched.problem):
            return replace(fetched, content=await read_short_text(services, inbox_event.caller.id, file, max_length))
        return fetched


async def _interpret(
    services: Services, inbox_event: InboxEvent, attachment: Attachment, file: Path, path: str
) -> _FetchedAttachment:
    """Prepare a stored image for the model, or transcribe a stored recording. If that fails, it is only a file."""
    note = f"Attached, and saved as {path}"
    # Text can begin like a binary format, as "BMW" begins like a bitmap.
    found = "" if attachment.media_type.startswith("text/") else media_type_of(file)
    media_type = attachment.media_type if found.startswith("video/") else found or attachment.media_type
    try:
        if media_type.startswith("image/") and media_type != "image/svg+xml":
            data, target = await asyncio.to_thread(file.read_bytes), services.home.images / os.urandom(12).hex()
            fitted = await fit_image(services, inbox_event.caller.id, data, target)
            return _FetchedAttachment(f"{note} {fitted.note}" if fitted.note else note, image=fitted.image)
        if media_type.startswith("audio/"):
            heard = services.secrets.mask(await _transcribe(services, inbox_event, file)) or "(no speech)"
            max_length = services.profile.settings.message_limits.characters
            return _FetchedAttachment(f"{note} Its transcription: {shorten(heard, max_length, whole=None)}")
    except UserError as error:
        if is_host_fault(error):
            raise
        problem = Phrase(
            "{file} was saved, but the model cannot see or hear it: {cause}", file=code(file.name), cause=error.text
        )
        return _FetchedAttachment(f"{note} It could not be shown or transcribed: {error}", problem=problem)
    return _FetchedAttachment(note)


async def _store(services: Services, inbox_event: InboxEvent, file: Path, subfolder: str, sender: str) -> str:
    """Keep a downloaded file for the event's audience, and return the path by which the agent can read it."""
    session = await services.db.write(inbox_event.load_session)
    return await store(services, inbox_event.profile(services), inbox_event.caller, session, file, subfolder, sender)


async def store(
    services: Services, profile: Profile, caller: Caller, session: Session, file: Path, subfolder: str, sender: str
) -> str:
    """Keep a downloaded file for a session's audience, and return the path by which the caller's agent can read it."""
    files = await services.get(Terminals).files(profile, caller, session.audience)
    path = stored_files.received_folder(profile, session.audience, session.id) / subfolder / file.name
    content = await asyncio.to_thread(file.read_bytes)
    with within_upload_limits(services, caller, len(content)):
        await services.db.write(lambda tx: received_files.record(tx, services.home, path, session.id, sender))
        return await stored_files.save(profile, files, path, content)


async def _transcribe(services: Services, inbox_event: InboxEvent, file: Path) -> str:
    return await services.get(ModelFactory).transcribe(services.profile, file, inbox_event.payer)


async def download(services: Services, platform: str, attachment: Attachment, target: Path) -> None:
    """Download an attachment to `target`, with retries. Raises `UserError` if it is too large or cannot be had."""
    name, adapter = code(target.name), services.adapters[platform]
    limit = adapter.limits.max_download_bytes
    if not isinstance(adapter, DownloadsFiles):
        raise UserError("Files cannot be received here.")
    if (attachment.size or 0) > limit:
        size = f"{(attachment.size or 0) / 2**20:.1f}"
        raise UserError(
            "{file} is {size} MB, over the limit of {limit} MB.", file=name, size=size, limit=limit // 2**20
        )
    for attempt in range(1, MAX_DOWNLOAD_ATTEMPTS + 1):
        try:
            return await adapter.download(attachment, target, limit=limit)
        except PlatformError as error:
            wait = error.seconds if isinstance(error, RateLimited) else 0.25 * attempt
            if isinstance(error, Rejected) or attempt == MAX_DOWNLOAD_ATTEMPTS or wait > MAX_RETRY_WAIT_SECONDS:
                raise UserError("{file} could not be fetched: {cause}.", file=name, cause=str(error)) from None
        await asyncio.sleep(wait)
    return None


def safe_file_name(attachment: Attachment) -> str:
    """Return a short file name that keeps its extension, has no slash, and starts with neither a dot nor a dash."""
    return re.sub(r"[^\w.+-]+", "_", attachment.name)[-60:].lstrip("._-") or "file"
