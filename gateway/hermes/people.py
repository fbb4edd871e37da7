"""Those whom an admin let in with a pairing code."""

import time

from core.storage.sqlite import Tx
from gateway.hermes.move import Marks, Move, recall, remember

_ENDING = "-approved.json"


async def bring(move: Move) -> None:
    lists = [path for folder in ("pairing", "platforms/pairing") for path in move.source.glob(f"{folder}/*{_ENDING}")]
    paired = {
        (path.name.removesuffix(_ENDING), user): facts if isinstance(facts, dict) else {}
        for path in lists
        for user, facts in move.read_json(path.relative_to(move.source)).items()
    }

    def write(tx: Tx) -> None:
        for (platform, user), facts in paired.items():
            if not recall(tx, "paired", key := f"{platform}:{user}"):  # or someone revoked here would be let back in
                row = (platform, user, str(facts.get("user_name") or ""), facts.get("approved_at") or time.time())
                move.report.brought["paired"] += tx.run("INSERT OR IGNORE INTO paired VALUES (?,?,?,?)", *row).rowcount
                remember(tx, "paired", {key: Marks("", "")})

    await move.services.db.write(write)
