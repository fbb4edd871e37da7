"""Waits for a person's answer during a tool call that cannot be suspended, such as a running command."""

import asyncio
from collections.abc import Callable

from core.runs.execution import Execution
from core.storage.sqlite import Tx

POLL_SECONDS = 0.2  # another process may write the answer


async def wait_while(execution: Execution, is_unanswered: Callable[[Tx], bool]) -> None:
    """Return once the condition is false. The run does not count as idle meanwhile."""
    while await execution.services.db.read(is_unanswered):
        execution.idle_timeout.reset()
        await asyncio.sleep(POLL_SECONDS)
