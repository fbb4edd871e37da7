"""Saves a file that someone sent."""

import asyncio
import shutil
from collections.abc import AsyncIterable
from pathlib import Path

from core.platforms.adapter import Rejected


async def save(chunks: AsyncIterable[bytes], target: Path, limit: int) -> None:
    """Write the chunks to `target`. Raises `Rejected` once they exceed `limit` bytes."""
    with await asyncio.to_thread(target.open, "wb") as file:
        async for chunk in chunks:
            if file.tell() + len(chunk) > limit:
                raise _too_large(limit)
            await asyncio.to_thread(file.write, chunk)


async def copy(source: Path, target: Path, limit: int) -> None:
    """Like `save`, for a file that the platform's server has already put on this machine."""
    try:
        source.open("rb").close()
    except OSError as error:  # its text has the path, which contains the bot's token
        raise Rejected(f"the server's copy of the file cannot be read ({error.strerror})") from None
    if source.stat().st_size > limit:
        raise _too_large(limit)
    await asyncio.to_thread(shutil.copyfile, source, target)


def _too_large(limit: int) -> Rejected:
    return Rejected(f"the file is larger than {limit:,} bytes")
