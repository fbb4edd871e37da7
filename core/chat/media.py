"""Fetches what was attached to a message: files for the workspace, images for the model, voice as words."""

import asyncio
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from core.chat.adapter import Downloads, PlatformError, Refused, Throttled
from core.chat.visit import Visit
from core.chat.vocabulary import Attachment, Post, Said
from core.delivery.outbox import Outbox
from core.models.messages import IMAGE_TYPES, Image, User
from core.models.model import Payer
from core.models.models import Models
from core.refusal import Refusal
from core.runs.run import SourceKind
from core.services import Services
from core.terminals.terminals import Terminals
from core.text import Text, code, lines

FOLDER = "attachments"  # in the caller's workspace
TRIES = 3
LONGEST_WAIT_SECONDS = 10


@dataclass(frozen=True)
class _Fetched:
    note: str
    words: str = ""
    image: Image | None = None


async def with_attachments(services: Services, visit: Visit, said: Said, text: str) -> User:
    """Refuses if none of the message's own files can be had. Otherwise the sender is told of any that are missing."""
    quoted = said.quote.attachments if said.quote and not said.quote.ours else ()
    notes, words, images, failures = list[str](), [text], list[Image](), dict[int, Text]()
    for number, attachment in enumerate((*said.attachments, *quoted)):
        try:
            fetched = await _fetch(services, visit, attachment, number)
        except Refusal as refusal:
            failures[number] = refusal.text
            notes.append(f"[{_file_name(attachment)} could not be fetched.]")
            continue
        images += filter(None, [fetched.image])
        if number < len(said.attachments):
            notes.append(f"[{fetched.note}]")
            words.append(fetched.words)
        else:
            notes.append(f"[In the quoted message. {fetched.note} {fetched.words}".rstrip() + "]")
    if said.attachments and all(number in failures for number in range(len(said.attachments))):
        raise Refusal("Your message was not read. {causes}", causes=lines(*failures.values()))
    if failures:
        await services.get(Outbox).send(visit.to, Post(lines(*failures.values())), slot=f"unfetched:{visit.id}")
    if text := "\n".join(filter(None, words)):
        return User(text, tuple(images), "\n".join(notes))
    return User("\n".join(notes), tuple(images))


async def contents(services: Services, visit: Visit, said: Said) -> tuple[list[str], list[tuple[str, bytes]]]:
    """For a message that is not for the agent: the words of its voice notes, and its other files by name."""
    spoken, files = list[str](), list[tuple[str, bytes]]()
    for attachment in said.attachments:
        with tempfile.TemporaryDirectory() as scratch:
            await _download(services, visit, attachment, file := Path(scratch, _file_name(attachment)))
            if attachment.voice:
                spoken.append(await _heard(services, visit, file))
            else:
                files.append((file.name, await asyncio.to_thread(file.read_bytes)))
    return spoken, files


async def _fetch(services: Services, visit: Visit, attachment: Attachment, number: int) -> _Fetched:
    name, folder = _file_name(attachment), services.home.images
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        await _download(services, visit, attachment, file := Path(scratch, name))
        if attachment.voice:
            if not (words := await _heard(services, visit, file)):
                raise Refusal("No speech was recognised in that voice note.")
            return _Fetched("A voice note, transcribed.", words)
        if attachment.pasted and file.stat().st_size <= services.profile.settings.message_limits.characters:
            return _Fetched("With pasted text.", file.read_text(encoding="utf-8", errors="replace"))
        files = await services.get(Terminals).files(services.profile, visit.caller)
        path = await files.write(f"{FOLDER}/{visit.id}-{number + 1}/{name}", await asyncio.to_thread(file.read_bytes))
        image = None
        if attachment.media_type in IMAGE_TYPES:
            image = Image(str(shutil.move(file, folder / os.urandom(12).hex())), attachment.media_type)
        return _Fetched(f"Attached, and saved as {path}", image=image)


async def _heard(services: Services, visit: Visit, file: Path) -> str:
    return await services.get(Models).transcribe(services.profile, file, Payer(visit.caller.id, source=SourceKind.CHAT))


async def _download(services: Services, visit: Visit, attachment: Attachment, target: Path) -> None:
    name, adapter = code(target.name), services.adapters[visit.to.platform]
    limit = adapter.limits.download_bytes
    if not isinstance(adapter, Downloads):
        raise Refusal("Files cannot be received here.")
    if (attachment.size or 0) > limit:
        size = f"{(attachment.size or 0) / 2**20:.1f}"
        raise Refusal("{file} is {size} MB, over the limit of {limit} MB.", file=name, size=size, limit=limit // 2**20)
    for attempt in range(1, TRIES + 1):
        try:
            return await adapter.download(attachment, target, limit=limit)
        except PlatformError as error:
            wait = error.seconds if isinstance(error, Throttled) else 0.25 * attempt
            if isinstance(error, Refused) or attempt == TRIES or wait > LONGEST_WAIT_SECONDS:
                raise Refusal("{file} could not be fetched: {cause}.", file=name, cause=str(error)) from None
        await asyncio.sleep(wait)
    return None


def _file_name(attachment: Attachment) -> str:
    """One short part of a path, which is neither hidden nor an option, and keeps its extension."""
    return re.sub(r"[^\w.+-]+", "_", attachment.name)[-60:].lstrip("._-") or "file"
