"""Command lines, JSON shapes and exit codes, which people's scripts rely on."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.world.host import free_port

pytestmark = pytest.mark.platforms("telegram")

TASK = (
    "id title body assignee status priority tenant workspace_kind workspace_path branch_name project_id created_by "
    "created_at started_at completed_at result skills max_retries session_id workflow_template_id current_step_key"
)
RUN = "id profile step_key status outcome summary error metadata worker_pid started_at ended_at"


def titles(tasks):
    return "".join(task["title"] for task in tasks)


async def test_create_stores_what_it_is_given_and_warns_of_what_will_not_start(kanban):
    printed = await kanban(
        "create ' Price the menu ' --body B --assignee Chef --tenant acme --priority -3 --skill a --skill b --skill a "
        "--max-runtime 30m --max-retries 4 --created-by ana --project p --idempotency-key k --json"
    )
    task = printed.json
    assert set(task) == {*TASK.split(), "repo"}
    given = {"title": "Price the menu", "body": "B", "assignee": "chef", "tenant": "acme", "priority": -3}
    assert (
        task.items() >= (given | {"skills": ["a", "b"], "max_retries": 4, "created_by": "ana", "result": None}).items()
    )
    assert "no profile named chef" in printed.err and "No dispatcher" in printed.err
    assert await kanban.json("create Another --idempotency-key k") == task
    await kanban(f"archive {task['id']}")
    assert await kanban.create("Another --idempotency-key k") != task["id"]
    printed = await kanban("create Write the note –assignee default")
    assert printed.out.startswith("Created t_") and printed.out.endswith("  (ready, assignee=default)\n")
    assert (await kanban.json("list --mine"))[0].items() >= {"title": "Write the note", "created_by": "user"}.items()


async def test_an_error_is_one_line_and_changes_nothing(kanban):
    card = await kanban.create("A")
    child = await kanban.create(f"B --parent {card}")
    before = await kanban.sql("SELECT * FROM cards ORDER BY seq"), await kanban.sql("SELECT * FROM events ORDER BY id")
    refused = (
        f"create ' '; create X --parent t_00000000; show t_00000000; comment {card} ' '; link {card} {card}; "
        f"link {child} {card}; unlink {child} {card}; unblock {card}; claim {child}; complete {child}; "
        f"block {child} why; heartbeat {card}; reclaim {card}; edit {card} --result R; archive; archive --rm {card}; "
        f"archive {card} --rm {child}; log {card}; attach {card} /no/such/file; attach-rm 7; --board nope list; "
        f"notify-unsubscribe {card} --platform telegram --chat-id 1; boards switch nope; boards rm default; "
        f"specify {card}; promote {child}"
    )
    misused = (
        "nonsense; list --nope; list --status nope; create X --workspace tmp; create X --workspace dir:relative; "
        "create X --branch b; create X --workspace worktree --branch 'a b'; create X --max-runtime soon; "
        f"create X --max-retries 0; create X --priority 99999999999; complete {card} --metadata '[1]'; "
        f"complete {card} --metadata '{{'; complete {card} {child} --summary S; show {card} --state-type status; "
        f"boards create 'Not ok'; specify; decompose {card} --all; swarm G --verifier v --synthesizer s; "
        "swarm G --worker w --verifier v --synthesizer s; swarm G --worker w:T --verifier v; dispatch --max -1"
    )
    for code, lines in ((1, refused), (2, misused)):
        for line in lines.split("; "):
            printed = await kanban(line)
            assert (printed.code, printed.out, printed.err.count("\n")) == (code, "", 1), line
    assert before == (
        await kanban.sql("SELECT * FROM cards ORDER BY seq"),
        await kanban.sql("SELECT * FROM events ORDER BY id"),
    )


async def test_ids_as_people_paste_them_and_bytes_that_are_not_text_are_accepted(kanban):
    card, other = await kanban.create("'caf\udce9 \0'"), await kanban.create("B")
    tasks = await kanban.json(f"archive {card.upper()}, `{other}`")
    assert [task["title"] for task in tasks] == ["caf\ufffd \ufffd", "B"]


async def test_list_filters_and_sorts(kanban):
    await kanban.create("b --assignee zed --tenant acme")
    await kanban.create("c --priority 5 --assignee default")
    await kanban(f"claim {await kanban.create('a --priority -1')}")
    await kanban(f"archive {await kanban.create('d')}")
    for flags, expected in {
        "": "cba",
        "--archived": "cbda",
        "--status archived": "d",
        "--status in_progress": "a",
        "--status failed": "",
        "--assignee ZED --tenant acme": "b",
        "--assignee zed --mine": "",
        "--sort priority-desc": "abc",
        "--sort created": "bca",
        "--sort created-desc": "acb",
        "--sort title": "abc",
        "--sort assignee": "acb",
        "--sort updated": "acb",
    }.items():
        assert titles(await kanban.json(f"ls {flags}")) == expected, flags
    assert [line.split()[1:] for line in (await kanban("list")).out.splitlines()] == [
        ["ready", "default", "c"],
        ["ready", "zed", "acme", "b"],
        ["running", "-", "a"],
    ]
    stats = await kanban.json("status")
    assert stats["by_status"] == {"ready": 2, "running": 1} and stats["by_assignee"]["zed"] == {"ready": 1}
    assert stats["oldest_ready_age_seconds"] >= 0 and stats["dispatcher"]["running"] is False
    assert [(each["name"], each["on_disk"]) for each in await kanban.json("assignees")] == [
        ("default", True),
        ("zed", False),
    ]


async def test_a_card_worked_by_hand_hands_over_to_its_child(kanban, world):
    card = await kanban.create("Survey --assignee default")
    child = await kanban.create(f"Demo --parent {card}")
    workspace = world.home / "kanban/workspaces" / card
    assert (await kanban(f"claim {card}")).out == f"Claimed {card}\nWorkspace: {workspace}\n" and workspace.is_dir()
    assert "reclaim" in (await kanban(f"unblock {card}")).err
    assert (await kanban(f"assign {card} other")).code == 1
    await kanban.json(f"heartbeat {card} --note halfway")
    await kanban.json(f"comment {card} looks good so far --author ana --max-len 10")
    assert "└─ " + child in (await kanban(f"show {card}")).out
    await kanban.json(f"""complete {card} --result R --summary 'Three options' --metadata '{{"n": 3}}'""")

    shown = await kanban.json(f"show {card}")
    assert (shown["latest_summary"], shown["children"], shown["task"]["result"]) == ("Three options", [child], "R")
    assert [(each["author"], each["body"]) for each in shown["comments"]] == [("ana", "looks good")]
    assert [each["kind"] for each in shown["events"]] == ["created", "claimed", "heartbeat", "commented", "completed"]
    (run,) = await kanban.json(f"runs {card} --state-type outcome --state-name completed")
    assert set(run) == set(RUN.split()) and (run["metadata"], run["profile"]) == ({"n": 3}, "default")
    assert await kanban.events(child) == ["created", "promoted"]
    await kanban.json(f"edit {card} --result 'Four options'")
    context = (await kanban(f"context {child}")).out
    assert "Four options" in context and '{"n": 3}' in context


async def test_blocking_scheduling_and_promoting(kanban):
    card, other = await kanban.create("A"), await kanban.create("B --initial-status blocked")
    await kanban.json("dispatch")
    printed = await kanban(f"block {card} no key --ids {other} --json")
    assert (printed.code, [task["status"] for task in printed.json]) == (1, ["blocked"]) and other in printed.err
    await kanban.json(f"unblock {card} {other} --reason found")
    assert (await kanban.json(f"block {card} no password"))["status"] == "blocked"
    await kanban.json(f"unblock {card}")
    assert (await kanban.json(f"block {card} no password"))["status"] == "triage"
    await kanban.json(f"promote {card}")
    assert (await kanban.json(f"schedule {card} after lunch"))["status"] == "scheduled"
    assert [each["body"] for each in (await kanban.json(f"show {card}"))["comments"]] == [
        "BLOCKED: no key",
        "UNBLOCK: found",
        "BLOCKED: no password",
        "BLOCKED: no password",
        "SCHEDULED: after lunch",
    ]

    await kanban.json(f"link {other} {card}")
    assert (await kanban.json(f"unblock {card}"))["status"] == "todo"
    printed = await kanban(f"promote {card} --json")
    assert (printed.code, printed.json["promoted"]) == (1, False) and other in printed.json["error"]
    assert (await kanban.json(f"promote {card} --force --dry-run"))["dry_run"] and await kanban.status(card) == "todo"
    await kanban.json(f"promote {card} --force")
    await kanban.json(f"claim {card}")
    assert (await kanban.json(f"block {card} --kind dependency"))["status"] == "todo"
    assert (await kanban.json(f"unlink {other} {card}"))["status"] == "ready"


async def test_an_outside_agent_that_lost_its_claim_is_refused(kanban):
    card = await kanban.create("A")
    claims = await asyncio.gather(*(kanban(f"claim {card} --ttl 60 --json") for _ in range(5)))
    (first,) = [each.json["run_id"] for each in claims if each.code == 0]
    await kanban.sql("UPDATE attempts SET expires = 1")
    assert (await kanban.json("dispatch"))["reclaimed"] == 1
    second = (await kanban.json(f"claim {card}"))["run_id"]
    assert "has ended" in (await kanban(f"complete {card} --run {first}")).err
    assert (await kanban.json(f"complete {card} --run {second}"))["status"] == "done"
    assert await kanban.outcomes(card) == ["reclaimed", "completed"]


async def test_boards_keep_their_cards_apart(kanban, world):
    card = await kanban.create("A")
    made = await kanban.json("boards create --name 'Night Shift!' --icon 🌙")
    assert made.items() >= {"slug": "night-shift", "icon": "🌙", "is_current": False, "total": 0}.items()
    assert (await kanban.json("boards new Day_Shift --switch"))["name"] == "Day Shift"
    await kanban.create("B")
    await kanban.create("C --board night-shift")
    assert (await kanban(f"show {card}")).code == 1
    assert [titles(await kanban.json(line)) for line in ("list", "--board default list")] == ["B", "A"]
    world.environ["HERMES_KANBAN_BOARD"] = "night-shift"
    assert titles(await kanban.json("list")) == "C"
    del world.environ["HERMES_KANBAN_BOARD"]

    await kanban.json("boards rename day_shift Early birds")
    await kanban.json("boards rm day_shift")
    await kanban.json("boards delete night-shift")
    assert [(each["slug"], each["is_current"]) for each in await kanban.json("boards")] == [("default", True)]
    _, kept = await kanban.json("boards list --all")
    assert (kept["name"], kept["archived"], kept["counts"]) == ("Early birds", True, {"ready": 1})
    assert await kanban.sql("SELECT title FROM cards ORDER BY title") == [("A",), ("B",)]


async def test_attachments_are_copied_numbered_and_limited(kanban, tmp_path):
    card, source = await kanban.create("A"), tmp_path / "prices.csv"
    source.write_bytes(b"a,\0\xff")
    await kanban.json(f"attach {card} {source}")
    await kanban.json(f"attach {card} {source} --name ../../prices.csv --author ana")
    first, second = await kanban.json(f"attachments {card}")
    assert (first["content_type"], first["size"], second["filename"]) == ("text/csv", 4, "prices (1).csv")
    assert Path(second["stored_path"]).read_bytes() == b"a,\0\xff"
    await kanban.json(f"attach-rm {first['id']}")
    assert not Path(first["stored_path"]).exists()
    with source.open("wb") as file:
        file.truncate(25 * 2**20 + 1)
    assert "25 MiB" in (await kanban(f"attach {card} {source}")).err
    await kanban.json(f"archive {card}")
    (logs := kanban.world.home / "kanban/logs").mkdir()
    for name in (f"{card}.log", f"{card}.log.1", "t_00000000.log"):
        (logs / name).touch()
    await kanban.json(f"archive --rm {card}")
    assert await kanban.sql("SELECT 1 FROM attachments") == [] and not Path(second["stored_path"]).exists()
    assert [log.name for log in logs.iterdir()] == ["t_00000000.log"]


@pytest.mark.needs("git")
async def test_workspaces_are_made_at_the_claim(kanban, tmp_path):
    repository = tmp_path / "repo"
    subprocess.run(["git", "init", "-q", repository], check=True)  # noqa: ASYNC221
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", "-C", repository, *identity, "commit", "-qm", "x", "--allow-empty"], check=True)  # noqa: ASYNC221

    async def claimed(flags):
        task = await kanban.json(f"claim {await kanban.create(f'A --workspace {flags}')}")
        assert Path(task["workspace_path"]).is_dir()
        return task["id"], task["workspace_path"], task["branch_name"]

    assert (await claimed(f"dir:{tmp_path}/new/place"))[1] == f"{tmp_path}/new/place"
    card, path, branch = await claimed(f"worktree:{repository}")
    assert (path, branch) == (f"{repository}/.worktrees/{card}", f"wt/{card}")
    assert (await claimed(f"worktree:{path}"))[1:] == (path, branch)
    assert (await claimed(f"worktree:{repository}/side --branch fix"))[1:] == (f"{repository}/side", "fix")

    card = await kanban.create("A --workspace worktree")
    assert (await kanban(f"claim {card}")).code == 1 and await kanban.status(card) == "ready"
    await kanban.json(f"boards set-default-workdir default {repository}")
    assert (await kanban.json(f"claim {card}"))["workspace_path"] == f"{repository}/.worktrees/{card}"


async def test_a_dry_run_reports_the_tick_and_changes_nothing(kanban, world):
    kanban.profile("chef")
    world.configure(kanban={"max_in_progress_per_profile": 1})
    lines = ("--assignee chef", "--assignee chef --priority 1", "--assignee default", "--assignee nobody", "")
    capped, urgent, plain, foreign, unassigned = [await kanban.create(f"A {flags}") for flags in lines]
    before = await kanban.sql("SELECT * FROM cards ORDER BY seq")
    assert await kanban.json("dispatch --dry-run") == {
        **dict.fromkeys(("reclaimed", "promoted"), 0),
        **{name: [] for name in ("crashed", "timed_out", "stale", "auto_blocked", "auto_assigned_default")},
        "spawned": [
            {"task_id": urgent, "assignee": "chef", "workspace": ""},
            {"task_id": plain, "assignee": "default", "workspace": ""},
        ],
        "skipped_unassigned": [unassigned],
        "skipped_nonspawnable": [foreign],
        "skipped_per_profile_capped": [{"task_id": capped, "assignee": "chef", "current": 1}],
    }
    assert len((await kanban.json("dispatch --dry-run --max 1"))["spawned"]) == 1
    world.configure(kanban={"max_in_progress_per_profile": 5, "default_assignee": "chef"})
    assert (await kanban.json("dispatch --dry-run"))["auto_assigned_default"] == [unassigned]
    assert await kanban.sql("SELECT * FROM cards ORDER BY seq") == before


async def test_gc_keeps_what_an_unfinished_card_may_need(kanban, world):
    parent, spent = await kanban.create("A"), await kanban.create("B")
    await kanban.create(f"C --parent {parent}")
    for card in (parent, spent):
        await kanban.json(f"claim {card}")
    await kanban.json(f"archive {parent} {spent}")
    assert await kanban.json("gc") == {"workspaces": 1, "events": 0, "logs": 0}
    assert [path.name for path in (world.home / "kanban/workspaces").iterdir()] == [parent]
    assert (await kanban.json("gc --event-retention-days 0"))["events"] == 6


async def test_diagnostics_name_what_is_stuck(kanban):
    blocked = await kanban.create("A --initial-status blocked")
    await kanban.sql("UPDATE cards SET since = 1")
    foreign, boastful = await kanban.create("B --assignee nobody"), await kanban.create("C")
    await kanban.json(f"complete {boastful} --summary 'Made t_0badc0de and {foreign}'")
    found = {each["task_id"]: [sign["kind"] for sign in each["diagnostics"]] for each in await kanban.json("diag")}
    assert found == {foreign: ["unknown_assignee"], blocked: ["stuck_in_blocked"], boastful: ["invented_task_ids"]}
    assert titles(await kanban.json("diagnostics --severity error")) == "B"


async def test_a_colon_in_a_workers_title_is_kept_unless_skills_follow_it(kanban):
    titles = ["Read https://example.com/api", "Fix login: handle 401", "Open localhost:8080", "Note: draft"]
    workers = " ".join(f"--worker 'a:{each}'" for each in (*titles, "Plan: the UI:design,css"))
    await kanban.json(f"swarm Go {workers} --verifier v --synthesizer s")
    await kanban.json("swarm Go --worker 'a:Pull app:latest' --no-skills --verifier v --synthesizer s")
    assert [(card["title"], card["skills"]) for card in await kanban.json("list --assignee a")] == [
        *((title, []) for title in titles),
        ("Plan: the UI", ["design", "css"]),
        ("Pull app:latest", []),
    ]


async def test_subscribing_from_the_terminal_is_idempotent(kanban):
    card = await kanban.create("A")
    for _ in range(2):
        await kanban.json(f"notify-subscribe {card} --platform telegram --chat-id -100123 --thread-id 7")
    (row,) = await kanban.json("notify-list")
    assert row.items() >= {"task_id": card, "chat_id": "-100123", "thread_id": "7", "user_id": None}.items()
    await kanban.json(f"notify-unsubscribe {card} --platform telegram --chat-id -100123 --thread-id 7")
    assert await kanban.json(f"notify-list {card}") == []


async def test_tail_and_watch_print_a_line_an_event_until_interrupted(kanban):
    card = await kanban.create("A --tenant acme")
    pipe = {"stdout": asyncio.subprocess.PIPE}
    watch = await kanban.process("kanban", "watch", "--json", "--kinds", "commented", "--tenant", "acme", **pipe)
    tail = await kanban.process("kanban", "tail", card, "--json", **pipe)
    assert json.loads(await tail.stdout.readline())["kind"] == "created"
    other, seen = await kanban.create("B"), asyncio.create_task(watch.stdout.readline())
    while not seen.done():  # it shows only what happens after it has started
        for each in (other, card):
            await kanban.json(f"comment {each} hello")
        await asyncio.wait([seen], timeout=0.1)
    assert json.loads(seen.result()).items() >= {"task_id": card, "kind": "commented", "run_id": None}.items()
    assert json.loads(await tail.stdout.readline())["payload"] == {"author": "default", "len": 5}
    for process in (watch, tail):
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 0


@pytest.mark.engines("sqlite")
@pytest.mark.needs("initdb")
async def test_move_copies_every_board_to_postgresql(kanban, world, postgres, tmp_path):
    await postgres.empty()
    await kanban.json("boards create ops")
    card = await kanban.create("A --board ops --goal")
    child = await kanban.create(f"B --board ops --parent {card}")
    (tmp_path / "f.bin").write_bytes(b"\0\1")
    for line in (f"attach {card} {tmp_path}/f.bin", f"claim {card}", f"comment {card} hello"):
        await kanban.json(f"{line} --board ops")
    await kanban.json(f"notify-subscribe {card} --platform telegram --chat-id 1 --board ops")
    lines = [f"--board ops {line}" for line in (f"show {card}", f"attachments {card}", "notify-list", "list")]
    before = [await kanban.json(line) for line in lines]

    assert (await kanban.json(f"move --to {postgres.url}"))["cards"] == 2
    assert "already" in (await kanban(f"move --to {postgres.url}")).err
    world.configure(kanban={"database_url": postgres.url})
    (world.home / "kanban.db").unlink()
    Path(before[1][0]["stored_path"]).unlink()
    assert [await kanban.json(line) for line in lines] == before
    assert Path(before[1][0]["stored_path"]).read_bytes() == b"\0\1"
    await kanban.json(f"complete {card} --board ops")
    await kanban.json(f"claim {child} --board ops")
    await kanban.create("C")


@pytest.mark.engines("sqlite")
async def test_an_unreachable_database_is_named_without_its_password(kanban, world):
    port = free_port()
    world.configure(kanban={"database_url": f"postgresql://ana:hunter2@127.0.0.1:{port}/boards"})
    printed = await kanban("list")
    assert printed.code == 1 and f"postgresql://127.0.0.1:{port}/boards" in printed.err
    assert "hunter2" not in printed.err


async def test_a_path_may_start_with_a_tilde_that_names_nobody(kanban):
    refused = await kanban(f"attach {await kanban.create('A')} '~$notes.docx'")
    assert (refused.code, "Cannot read ~$notes.docx" in refused.err) == (1, True)
