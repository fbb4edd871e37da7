from core.kanban.service import BOARDS
from core.storage.dialect import SqliteStore
from core.storage.notifier import Notifier


async def test_a_dollar_sign_that_is_not_a_placeholder_reaches_sqlite_unchanged(tmp_path):
    store = SqliteStore(tmp_path / "kanban.db", BOARDS, Notifier(tmp_path / "run"))
    query = "SELECT json_extract($2, '$.price'), 'US$' WHERE 3 = ANY($1)"
    try:
        (row,) = await store.read(lambda tx: tx.all(query, [3, 4], '{"price": 7}'))
    finally:
        await store.close()
    assert tuple(row) == (7, "US$")
