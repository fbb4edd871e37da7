"""Imports the users whom an admin admitted with a pairing code."""

import time

from core.storage.sqlite import Tx
from gateway.hermes.migration import Fingerprints, Migration, load_fingerprints, save_fingerprints

_FILE_SUFFIX = "-approved.json"


async def import_paired_users(migration: Migration) -> None:
    paths = [
        path
        for folder in ("pairing", "platforms/pairing")
        for path in migration.source.glob(f"{folder}/*{_FILE_SUFFIX}")
    ]
    paired = {
        (path.name.removesuffix(_FILE_SUFFIX), user): record if isinstance(record, dict) else {}
        for path in paths
        for user, record in migration.read_json(path.relative_to(migration.source)).items()
    }

    def write(tx: Tx) -> None:
        for (platform, user), record in paired.items():
            key = f"{platform}:{user}"
            if load_fingerprints(tx, "paired", key):
                continue  # import a user only once, or one who was revoked here would be admitted again
            row = (platform, user, str(record.get("user_name") or ""), record.get("approved_at") or time.time())
            migration.report.imported["paired"] += tx.run(
                "INSERT OR IGNORE INTO paired VALUES (?,?,?,?)", *row
            ).rowcount
            save_fingerprints(tx, "paired", {key: Fingerprints("", "")})

    await migration.services.db.write(write)
