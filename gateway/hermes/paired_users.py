"""Those whom an admin let in with a pairing code."""

import time

from core.storage.sqlite import Tx
from gateway.hermes.migration import Fingerprints, Migration, load_fingerprints, save_fingerprints

_FILE_SUFFIX = "-approved.json"


async def import_paired_users(move: Migration) -> None:
    lists = [
        path for folder in ("pairing", "platforms/pairing") for path in move.source.glob(f"{folder}/*{_FILE_SUFFIX}")
    ]
    paired = {
        (path.name.removesuffix(_FILE_SUFFIX), user): facts if isinstance(facts, dict) else {}
        for path in lists
        for user, facts in move.read_json(path.relative_to(move.source)).items()
    }

    def write(tx: Tx) -> None:
        for (platform, user), facts in paired.items():
            if not load_fingerprints(
                tx, "paired", key := f"{platform}:{user}"
            ):  # or someone revoked here would be let back in
                row = (platform, user, str(facts.get("user_name") or ""), facts.get("approved_at") or time.time())
                move.report.imported["paired"] += tx.run("INSERT OR IGNORE INTO paired VALUES (?,?,?,?)", *row).rowcount
                save_fingerprints(tx, "paired", {key: Fingerprints("", "")})

    await move.services.db.write(write)
