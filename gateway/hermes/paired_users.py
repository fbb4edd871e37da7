"""Imports the users whom an admin admitted with a pairing code, and turns pairing on."""

import time

from core.base.text import Phrase, code
from core.sessions import authorization
from core.storage.sqlite import Tx
from gateway.hermes import files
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


async def turn_pairing_on(migration: Migration) -> None:
    """Give strangers a pairing code on each platform that has an admin, unless the settings choose otherwise."""
    settings = migration.services.profile.settings
    for name, platform in settings.platforms.items():
        is_chosen = platform.unauthorized_dm_behavior or settings.unauthorized_dm_behavior
        if is_chosen or not (platform.is_active and authorization.admin_ids(settings, name, direct=True)):
            continue
        key = f"platforms.{name}.unauthorized_dm_behavior"
        if await files.edit_config(migration, key, "pair"):
            note = Phrase(
                "Pairing is on: a stranger who writes gets a code that an admin can accept. {key} changes that.",
                key=code(key),
            )
            migration.report.notes.append(note)
