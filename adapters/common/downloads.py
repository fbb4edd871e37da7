"""Saves a file that someone sent."""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path

from core.platforms.adapter import Rejected


async def save(chunks: AsyncIterable[bytes], target: Path, limit: int) -> None:
    with await asyncio.to_thread(target.open, "wb") as copy:
        async for chunk in chunks:
            if copy.tell() + len(chunk) > limit:
                raise Rejected(f"the file is larger than {limit:,} bytes")
            await asyncio.to_thread(copy.write, chunk)
