import asyncio
import contextlib
import json
import os
import signal
import sqlite3
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from gateway.config.profiles import find_home
from gateway.wiring import Wiring
from tests.world.hermes import ALEX, CREW, CURRENT, MEI, SAMPLES
from tests.world.model import call, say
from tests.world.people import Person, Room
from tests.world.rig import until

telegram = pytest.mark.platforms("telegram")
EVERYTHING = {"files": 8, "sessions": 6, "messages": 25, "paired": 1, "jobs": 3, "boards": 2, "cards": 14}
NOTHING = dict.fromkeys(EVERYTHING, 0)


async def migrate(machine, *flags):
    printed = await machine.cli("migrate", "hermes", "--json", *flags)
    assert printed.code == 0, printed.err
    return printed.json


def rows(machine, query, *values, file="talaria.db"):
    with contextlib.closing(sqlite3.connect(machine.home / file)) as database:
        return database.execute(query, values).fetchall()


def texts(machine, session=CURRENT):
    query = "SELECT json_extract(body, '$.text') FROM entries WHERE session = ? AND active ORDER BY id"
    return [text for (text,) in rows(machine, query, session)]


def skipped(report):
    return {each["what"]: each["why"] for each in report["left"]}


async def migrate_into(world, hermes):
    """Import with the world's settings as Hermes's, so that nothing connects to a real service. Returns two users."""
    world.configure_platform(allow_admin_from=[ALEX], allow_from=[ALEX])
    world.configure(session_reset={"mode": "both", "idle_minutes": 5}, kanban={"dispatch_in_gateway": False})
    for name in ("config.yaml", ".env"):
        (world.home / name).replace(hermes.home / name)
    await migrate(world)
    for user, name in ((ALEX, "Alex"), (MEI, "Mei")):
        world.platform.add_user(int(user) - int(world.platform.user_id(0)), name)
    world.platform.chats[CREW] = {"id": int(CREW), "type": "supergroup", "title": "Bakery crew"}
    return Person(Room(world, ALEX), ALEX), Person(Room(world, MEI), MEI)


@telegram
async def test_people_carry_on_where_they_were_and_see_only_their_own(world, hermes):
    hermes.session("mei", platform="telegram", chat_id=MEI, user_id=MEI, chat_type="dm")
    hermes.session("crew", platform="telegram", chat_id=CREW, user_id=MEI, chat_type="group")
    for session, target, fact in (("mei", "user", "Allergic to nuts."), ("crew", "memory", "Aprons are blue.")):
        saving = {"name": "memory", "arguments": json.dumps({"action": "add", "target": target, "content": fact})}
        hermes.says(session, None, "assistant", tool_calls=json.dumps([{"id": "a", "function": saving}]))
        with (hermes.home / f"memories/{target.upper()}.md").open("a") as file:
            file.write(f"\n§\n{fact}")
    alex, mei = await migrate_into(world, hermes)
    await world.start()
    await alex.sees("Which fruit is in season?")  # Hermes had not delivered this yet
    facts = ("You are Oven", "30 个全麦面包", "enough butter", "杭州", "deck oven", "Allergic", "Aprons")

    async def known_to(person):
        assert (await person.asks("@talaria and on Sunday?")).text == "OK."
        return [fact for fact in facts if fact in world.model.requests[-1].text]

    assert await known_to(alex) == ["You are Oven", "30 个全麦面包", "杭州", "deck oven"]
    assert await known_to(alex.inside(Room(world, CREW))) == ["You are Oven", "enough butter", "Aprons"]
    assert await known_to(mei) == ["You are Oven", "Allergic"]

    assert "Saturday bake plan" in (await alex.asks("/sessions")).text
    assert "Saturday bake plan" not in (await mei.asks("/sessions")).text
    world.model.will(call("session_search", query="croissants Saturday"), lambda request: say(request.last))
    assert "How many croissants" in (await alex.asks("what did we plan?")).text


@telegram
async def test_jobs_fire_for_whoever_made_them(world, hermes):
    soon, missed = (datetime.now(UTC) + timedelta(seconds=3)).isoformat(), "2026-01-01T09:00:00+00:00"
    with hermes.jobs() as jobs:
        from_mei = {"origin": {"platform": "telegram", "chat_id": MEI, "user_id": MEI}, "deliver": "origin"}
        jobs[0] |= {"schedule": {"kind": "interval", "minutes": 60}, "next_run_at": soon}
        jobs[2] |= from_mei | {"schedule": {"kind": "once", "run_at": missed}, "next_run_at": missed}
        jobs.append(jobs[2] | {"id": "scripted", "name": "scripted", "script": "x.sh"})
        jobs.append({"id": "odd", "schedule": {"kind": "cron", "expr": "never"}})
    world.model.always(lambda request: say("Renew it." if "lease" in request.last else "Two loaves."))
    alex, mei = await migrate_into(world, hermes)
    await world.start()
    await alex.sees("Two loaves.")
    await mei.sees("Renew it.")
    assert world.rows("SELECT id, owner, paused FROM jobs") == [
        ("6528e2a3f8e3", "console:operator", 0),
        ("ed76c4764846", "console:operator", 1),
        ("8f76c8c6700d", f"telegram:{MEI}", 0),
        ("scripted", f"telegram:{MEI}", 1),
    ]
    assert "never" in skipped(await migrate(world))["job 5 of cron/jobs.json"]


def differences(theirs, ours):
    """Return the pairs of values that differ. Talaria may print keys that Hermes did not."""
    if isinstance(theirs, dict):
        return {each for key in theirs for each in differences(theirs[key], ours[key])}
    if isinstance(theirs, list):
        return {each for pair in zip(theirs, ours, strict=True) for each in differences(*pair)}
    return set() if theirs == ours else {(theirs, ours)}


@telegram
async def test_the_boards_print_what_hermes_printed(world, kanban, hermes):
    (workspace := hermes.home / "kanban/workspaces/t_16239df9").mkdir(parents=True)
    (workspace / "count.txt").write_text("shelf 2")
    await migrate(world)
    recorded = (SAMPLES / "hermes-kanban-output.json").read_text().replace("/srv/bakery/.hermes", str(world.home))
    for line, printed in json.loads(recorded).items():
        assert differences(printed, await kanban.json(line)) <= {("running", "ready"), ("completed", "done")}, line
    assert await kanban.outcomes("t_16239df9") == ["reclaimed"]
    assert (world.home / "kanban/workspaces/t_16239df9/count.txt").read_text() == "shelf 2"
    assert (world.home / "kanban/attachments/t_16d9a75a/prices.csv").stat().st_size == 20
    assert await kanban.sql("SELECT id, plan FROM cards WHERE gated") == [("t_43454f7b", "t_5032becb")]
    assert await kanban.sql("SELECT id FROM cards WHERE gave_up") == [("t_c8e7ba5f",)]

    assert (await kanban("unblock t_16d9a75a")).code == (await kanban("complete t_a8e814e1")).code == 0
    for card in ("t_16d9a75a", "t_16239df9"):
        hermes.run("UPDATE tasks SET status = 'done' WHERE id = ?", card, file="kanban.db")
    again = await migrate(world)
    assert again["brought"] == NOTHING | {"cards": 1} and "card t_16d9a75a" in skipped(again)
    assert [await kanban.status(card) for card in ("t_16d9a75a", "t_16239df9")] == ["ready", "done"]
    assert len(await kanban.sql("SELECT * FROM links")) == 7


async def test_a_dry_run_says_the_same_and_neither_writes_to_the_source(machine, hermes):
    (hermes.home / "auth.json").write_text("{}")
    (hermes.home / "plugins").mkdir()
    machine.home.rmdir()
    before = hermes.snapshot()
    dry_run = await migrate(machine, "--dry-run")
    assert not machine.home.exists()
    report = await migrate(machine)
    assert report["brought"] == EVERYTHING and report == dry_run | {"dry_run": False}
    assert "auth login" in skipped(report)["auth.json"] and "plugins" in skipped(report)
    assert (await migrate(machine, "--dry-run"))["brought"] == (await migrate(machine))["brought"] == NOTHING
    assert hermes.snapshot() == before
    assert machine.env.read_bytes() == (hermes.home / ".env").read_bytes()
    assert not any(path.stat().st_mode & 0o077 for path in (machine.home, machine.env, machine.config))
    assert (await machine.cli("config", "get", "memory.owner", "--json")).json == [f"telegram:{ALEX}"]
    assert "compares prices" in (await machine.cli("profile", "describe", "researcher")).out


WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("PRAGMA journal_mode = WAL")
query = "INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, 'user', 'late', 2e9)"
database.execute(query, sys.argv[2:])
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("hermes_is", ["running", "killed", "killed, and its -shm file lost"])
async def test_rows_that_are_only_in_the_write_ahead_log_are_imported(machine, hermes, hermes_is):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    writer = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WRITER, hermes.home / "state.db", CURRENT, **pipes
    )
    await writer.stdout.readline()
    if hermes_is != "running":
        writer.kill()
        await writer.wait()
    if "lost" in hermes_is:
        (hermes.home / "state.db-shm").unlink()
    before = hermes.snapshot()
    await migrate(machine)
    assert hermes.snapshot() == before and before[hermes.home / "state.db-wal"][1]
    assert texts(machine)[-1] == "late"
    writer.stdin.close()
    await writer.wait()


async def test_a_second_run_imports_what_is_new_and_keeps_what_was_changed_here(machine, hermes):
    await migrate(machine)
    old, renamed = "20270101_081306_3516caa7", "20270101_081230_f5777c"
    for line in (f"sessions delete {old} -y", f"sessions rename {renamed} Mine", f"pairing revoke telegram {MEI}"):
        assert (await machine.cli(*line.split())).code == 0
    assert (await machine.cli("cron", "remove", "lease")).code == 0
    (machine.home / "SOUL.md").write_text("Ours.")
    (hermes.home / "SOUL.md").write_text("Theirs.")
    with (hermes.home / "config.yaml").open("a") as file:
        file.write("\nmax_concurrent_sessions: 7\n")
    for session in (CURRENT, old, renamed):
        hermes.says(session, "One more thing.")
    with hermes.jobs() as jobs:
        jobs[0]["prompt"] = "List tomorrow's."
    before = texts(machine)

    report = await migrate(machine)
    assert report["brought"] == NOTHING | {"files": 1, "sessions": 1, "messages": 7, "jobs": 1}
    assert {"SOUL.md", f"session {old}", f"session {renamed}"} < skipped(report).keys()
    assert texts(machine) == [*before, "One more thing."] and not texts(machine, old)
    assert (machine.home / "SOUL.md").read_text() == "Ours."
    assert (
        "max_concurrent_sessions: 7" in machine.config.read_text() and f"telegram:{ALEX}" in machine.config.read_text()
    )
    assert rows(machine, "SELECT (SELECT count(*) FROM paired), count(*) FROM jobs") == [(0, 2)]

    hermes.session("fresh", f"agent:main:telegram:dm:{ALEX}", platform="telegram", chat_id=ALEX, chat_type="dm")
    await migrate(machine)
    assert rows(machine, "SELECT session FROM conversations WHERE key = ?", f"telegram|{ALEX}||") == [("fresh",)]


async def test_each_kind_of_chat_is_imported_under_its_conversation_key(machine, hermes):
    places = {
        "discord|70|71|8": {"platform": "discord", "chat_id": "71", "thread_id": "71", "parent_chat_id": "70"},
        "slack|C1|17.5|8": {"platform": "slack", "chat_id": "C1", "thread_id": "17.5"},
        "telegram|-5||8": {"platform": "telegram", "chat_id": "-5", "thread_id": "1"},
        "telegram|8|4|": {"platform": "telegram", "chat_id": "8", "thread_id": "4", "chat_type": "dm"},
    }
    for number, origin in enumerate(places.values()):
        hermes.session(f"s{number}", f"agent:main:{number}", **{"chat_type": "group", "user_id": "8"} | origin)
    hermes.add("sessions", id="child", source="subagent", parent_session_id=CURRENT, started_at=2e9)
    hermes.add("sessions", id="sequel", source="telegram", parent_session_id=CURRENT, started_at=2e9)
    await migrate(machine)
    assert [key for (key,) in rows(machine, "SELECT key FROM conversations WHERE session LIKE 's%'")] == list(places)
    assert rows(machine, "SELECT owner, parent, conversation FROM sessions WHERE created_at = 2e9 ORDER BY id") == [
        (f"telegram:{ALEX}", CURRENT, None),
        (f"telegram:{ALEX}", None, f"telegram|{ALEX}||"),
    ]


async def test_an_older_home_with_odd_messages(machine, hermes):
    hermes.run("DROP TABLE gateway_routing")
    hermes.run("ALTER TABLE tasks RENAME consecutive_failures TO spawn_failures", file="kanban.db")
    hermes.run("ALTER TABLE tasks DROP goal_mode", file="kanban.db")
    hermes.says(CURRENT, "\0json:" + json.dumps([{"type": "text", "text": "Look \ud83d"}, {"type": "image_url"}]))
    hermes.says(CURRENT, "Taken back.", active=0)
    hermes.says(CURRENT, "It is fake-tavily-key.", "assistant", tool_calls="[broken")
    (hermes.home / "cron/jobs.json").write_text("{")
    report = await migrate(machine)
    assert texts(machine)[-2:] == ["Look \ufffd\n[An image.]", "It is [redacted]."]
    assert len(rows(machine, "SELECT * FROM conversations")) == 2 and "cron/jobs.json" in skipped(report)
    assert rows(machine, "SELECT max(failures) FROM cards", file="kanban.db") == [(2,)]


async def test_no_link_leads_back_into_the_source(machine, hermes):
    (hermes.home / "config.yaml").rename(dotfile := machine.folder / "dotfile.yaml")
    (hermes.home / "config.yaml").symlink_to(dotfile)
    (skills := hermes.home / "skills").mkdir()
    (skills / "run.sh").touch(0o755)
    for name, target in {"near": skills / "run.sh", "far": machine.folder / "bin", "back": "../memories"}.items():
        (skills / name).symlink_to(target)
    assert "skills/back" in skipped(await migrate(machine))
    assert not machine.config.is_symlink() and "owner" not in dotfile.read_text()
    ours = machine.home / "skills"
    assert {each.name: each.resolve() for each in ours.iterdir() if each.is_symlink()} == {
        "near": ours / "run.sh",
        "far": machine.folder / "bin",
    }
    assert (ours / "run.sh").stat().st_mode & 0o100


async def test_a_wrong_source_a_damaged_database_and_a_shared_home_are_errors(machine, hermes):
    async def error_from(*flags):
        printed = await machine.cli("migrate", "hermes", *flags)
        assert printed.code == 1
        return printed.err

    assert "not a Hermes home" in await error_from("--from", str(machine.folder / "bin"))
    (hermes.home / "state.db").write_text("not a database, and long enough to be read as one")
    assert "state.db" in await error_from()
    machine.environ["TALARIA_HOME"] = str(hermes.home)
    before = hermes.snapshot()
    assert "a folder of its own" in await error_from() and hermes.snapshot() == before


async def test_an_import_that_is_killed_is_finished_by_the_next(machine, hermes):
    with hermes.open() as state:
        state.executescript("""
            WITH RECURSIVE n (i) AS (SELECT 0 UNION SELECT i + 1 FROM n LIMIT 100)
            INSERT INTO sessions (id, source, started_at) SELECT 'bulk' || i, 'cli', i FROM n;
            INSERT INTO messages (session_id, role, content, timestamp) SELECT a.id, 'user', b.id, 1
            FROM sessions a, sessions b WHERE a.id LIKE 'bulk%' AND b.id LIKE 'bulk%';
        """)
    (jobs := hermes.home / "cron/jobs.json").unlink()
    os.mkfifo(jobs)  # it is read after the sessions, so the import cannot end before it is killed

    def has_begun():
        with contextlib.suppress(sqlite3.OperationalError):
            return (machine.home / "talaria.db-wal").exists() and rows(machine, "SELECT 1 FROM entries LIMIT 1")

    line = (sys.executable, "-m", "talaria", "migrate", "hermes")
    first = await asyncio.create_subprocess_exec(*line, env=machine.environ, cwd=machine.folder)
    try:
        await until(has_begun)
    finally:
        first.kill()
    assert await first.wait() == -signal.SIGKILL
    jobs.unlink()
    await migrate(machine)
    assert rows(machine, "SELECT count(DISTINCT session), count(*) FROM entries") == [(106, 10_025)]
    assert not list(machine.home.rglob("hermes.db"))


async def test_the_import_says_who_is_not_an_admin_and_how_to_promote_them(machine, hermes):
    (note,) = [note for note in (await migrate(machine))["notes"] if "/people set ID role admin" in note]
    assert "members: discord:800000000000000002, slack:U0FAKE0002." in note  # Telegram has `allow_admin_from`


async def test_the_import_turns_pairing_on_unless_the_settings_choose(machine, hermes):
    config = yaml.safe_load((file := hermes.home / "config.yaml").read_text())
    config.pop("unauthorized_dm_behavior", None)
    config.setdefault("platforms", {}).setdefault("slack", {})["unauthorized_dm_behavior"] = "ignore"
    file.write_text(yaml.safe_dump(config))
    notes = (await migrate(machine))["notes"]
    settings = Wiring(find_home(machine.environ), machine.environ).profile.settings
    assert [settings.platform(name).unauthorized_dm_behavior for name in ("discord", "slack")] == ["pair", "ignore"]
    assert any("platforms.discord.unauthorized_dm_behavior" in note for note in notes)
