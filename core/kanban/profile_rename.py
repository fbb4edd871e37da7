"""What the boards must do when a profile takes a new name."""

from core.kanban import machines
from core.storage.dialect import AsyncTx, fetch_value


async def running_card(tx: AsyncTx, profile: str) -> str | None:
    card: str | None = await fetch_value(tx, "SELECT id FROM cards WHERE status = 'running' AND assignee = $1", profile)
    return card


async def rename_profile(tx: AsyncTx, old: str, new: str, machine: str | None) -> None:
    """`machine` is this one, on a shared board. Cards stay if another still has a profile of the old name."""
    mine = "notifier_profile = $1 AND (notifier_machine IS NULL OR notifier_machine = $3)"
    await tx.all(f"UPDATE subscriptions SET notifier_profile = $2 WHERE {mine}", old, new, machine)
    adverts = await machines.list_dispatchers(tx) if machine else []
    if not any(each["machine"] != machine and old in each["profiles"] for each in adverts):
        await tx.all("UPDATE cards SET assignee = $2 WHERE assignee = $1", old, new)
    tx.notify_on_commit = True
