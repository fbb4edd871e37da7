"""Saves a file that someone sent."""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path

from core.platforms.adapter import Rejected


async def save(chunks: AsyncIterable[bytes], target: Path, limit: int) -> None:
    """Write the chunks to `target`. Raises `Rejected` once they exceed `limit` bytes."""
    with await asyncio.to_thread(target.open, "wb") as file:
        async for chunk in chunks:
            if file.tell() + len(chunk) > limit:
                raise Rejected(f"the file is larger than {limit:,} bytes")
            await asyncio.to_thread(file.write, chunk)
