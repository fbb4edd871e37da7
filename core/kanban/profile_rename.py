"""Updates the boards when a profile is renamed."""

from core.kanban import machines
from core.storage.dialect import AsyncTx, fetch_value


async def running_card(tx: AsyncTx, profile: str) -> str | None:
    """Return the id of a card that this profile is working on, if there is one."""
    card: str | None = await fetch_value(tx, "SELECT id FROM cards WHERE status = 'running' AND assignee = $1", profile)
    return card


async def rename_profile(tx: AsyncTx, old: str, new: str, machine: str | None) -> None:
    """Move a profile's subscriptions, checkouts and cards to its new name.

    On a shared board, `machine` is this machine's name, and the cards keep the old name if another machine still has a
    profile of that name.
    """
    on_this_machine = "notifier_profile = $1 AND (notifier_machine IS NULL OR notifier_machine = $3)"
    await tx.all(f"UPDATE subscriptions SET notifier_profile = $2 WHERE {on_this_machine}", old, new, machine)
    homes = f"{machine or ''}:"  # as `BoardService.home_name`, without the profile
    await tx.all("UPDATE checkouts SET home = $2 WHERE home = $1", homes + old, homes + new)
    query = f"UPDATE checkouts SET profile = $2 WHERE profile = $1 AND substr(home, 1, {len(homes)}) = $3"
    await tx.all(query, old, new, homes)
    dispatchers = await machines.list_dispatchers(tx) if machine else []
    if not any(each["machine"] != machine and old in each["profiles"] for each in dispatchers):
        await tx.all("UPDATE cards SET assignee = $2 WHERE assignee = $1", old, new)
    tx.notify_on_commit = True
