"""Changes to memory that wait for their author's approval, under `memory.write_approval`."""

from core.agent.memory import MemoryChange
from core.base.secrets import Secrets
from core.storage import records
from core.storage.sqlite import Tx


def add(tx: Tx, profile: str, change: MemoryChange, secrets: Secrets) -> int:
    """Store a change, and return the number that approves or rejects it."""
    query = "INSERT INTO held_memories (person, profile, change) VALUES (?, ?, ?) RETURNING id"
    number: int = tx.value(query, change.caller.id, profile, secrets.mask(records.dump(change)))
    return number


def list_changes(tx: Tx, person: str | None) -> dict[int, tuple[str, MemoryChange]]:
    """Return each change with its profile, by number. With no person, return everyone's."""
    query = "SELECT id, profile, change FROM held_memories WHERE ?1 IS NULL OR person = ?1 ORDER BY id"
    return {number: (profile, records.load(MemoryChange, change)) for number, profile, change in tx.all(query, person)}


def delete(tx: Tx, number: int) -> None:
    tx.run("DELETE FROM held_memories WHERE id = ?", number)


def delete_all(tx: Tx, person: str) -> None:
    tx.run("DELETE FROM held_memories WHERE person = ?", person)
