"""Dispatchers that race, fail, die, freeze, and lose their database."""

import asyncio
import json
import os
import signal

import asyncpg
import pytest

from core.base.errors import UserError
from core.base.host import HostKind
from core.kanban.cards import links, rules
from core.kanban.cards.transaction import Board
from core.kanban.dispatch import tick
from core.storage import postgres
from tests.world.boards import card_in, finish, on
from tests.world.model import Gate, call, calls, fail, say
from tests.world.rig import until

pytestmark = pytest.mark.platforms("telegram")
sqlite_only, postgres_only = pytest.mark.engines("sqlite"), pytest.mark.engines("postgres")
SHORT_LEASE = {"TALARIA_KANBAN_CLAIM_TTL_SECONDS": "3"}


def complete_after(gate, summary="Done."):
    return calls(say(gate), call("kanban_complete", summary=summary))


async def test_two_dispatchers_give_each_card_one_worker_and_keep_to_the_limit(world, kanban):
    world.configure(kanban={"max_in_progress": 2})
    world.model.always(finish)
    for kind in (HostKind.GATEWAY, HostKind.DISPATCHER):
        kanban.dispatcher(kind=kind)
    await kanban.json("swarm Goal --verifier v --synthesizer s" + "".join(f" --worker default:{n}" for n in range(36)))
    await kanban.until("SELECT 1 FROM cards WHERE title = 'Verify the work' AND status = 'ready'")
    assert sorted(int(card_in(each)[1]) for each in world.model.requests) == list(range(36))
    running = most = 0
    for (kind,) in await kanban.sql(
        "SELECT kind FROM events JOIN cards ON cards.id = card WHERE plan IS NOT NULL ORDER BY events.id"
    ):
        running += {"claimed": 1, "completed": -1}.get(kind, 0)
        most = max(most, running)
    assert most == 2


async def test_the_default_limit_is_eight_and_a_card_that_waits_for_a_person_is_left_alone(kanban):
    blocked, *queued = [await kanban.create(f"{number} --assignee default") for number in range(10)]
    await kanban.json(f"block {blocked} Which port?")
    await kanban.json("dispatch --max 0")
    assert [each["task_id"] for each in (await kanban.json("dispatch --dry-run"))["spawned"]] == queued[:8]


async def test_one_members_many_cards_keep_nobody_else_waiting(kanban):
    flood = [await kanban.create(f"{number} --assignee default --priority 9") for number in range(10)]
    bens, bens_next, admins = [await kanban.create(f"{title} --assignee default") for title in "ABC"]
    await kanban.sql("UPDATE cards SET role = 'member', owner = 'telegram:1' WHERE priority = 9")
    await kanban.sql("UPDATE cards SET role = 'member', owner = 'telegram:2' WHERE id = ANY($1)", [bens, bens_next])
    started = [each["task_id"] for each in (await kanban.json("dispatch --dry-run"))["spawned"]]
    assert started == [flood[0], bens, admins, *flood[1:6]]


async def test_a_worker_that_outlives_its_lease_is_ended_and_cannot_write(world, kanban, monkeypatch):
    card, gate = await kanban.create("A --assignee default"), Gate()
    world.model.will(
        complete_after(gate, "From the old worker."), call("kanban_complete", summary="From the new worker.")
    )
    first = kanban.dispatcher()
    await gate.reached()
    old = await first.db.all("SELECT attempt FROM card_workers")
    monkeypatch.setattr(tick, "MAX_IDLE_SECONDS", 0)  # so its lease is not renewed
    await kanban.sql("UPDATE attempts SET expires = 1 WHERE id = $1", old[0]["attempt"])
    await world.model.requests[0].abandoned.wait()
    await kanban.reaches(card, "done")
    assert await kanban.sql("SELECT error FROM attempts ORDER BY id") == [("Its claim expired.",), (None,)]
    lives = await first.db.all("SELECT ending, created_at, ended_at FROM runs ORDER BY id")
    assert lives[0]["ending"] == "stopped" and lives[0]["ended_at"] <= lives[1]["created_at"]

    world.environ |= {"HERMES_KANBAN_TASK": card, "HERMES_KANBAN_RUN_ID": str(old[0]["attempt"])}
    assert "has ended" in (await kanban(f"edit {card} --result 'From the old worker.'")).err
    assert (await kanban.json(f"show {card}"))["latest_summary"] == "From the new worker."


async def test_failures_back_off_and_then_block_the_card(world, kanban):
    world.configure(kanban={"retry_backoff_seconds": 100, "failure_limit": 3})
    card = await kanban.create("A --assignee default --workspace dir:/dev/null/x")
    for wait in (100, 200):
        assert (await kanban.json("dispatch"))["spawned"] == []
        await kanban.json("dispatch")
        ((rest,),) = await kanban.sql("SELECT not_before - since FROM cards")
        assert int(rest) == wait
        await kanban.sql("UPDATE cards SET not_before = 1")
    assert (await kanban.json("dispatch"))["auto_blocked"] == [card]
    await kanban.json("dispatch")
    assert await kanban.outcomes(card) == ["spawn_failed", "spawn_failed", "gave_up"]
    assert "Cannot create the workspace" in (await kanban(f"show {card}")).out
    await kanban.json(f"promote {card}")
    assert (await kanban.json("dispatch"))["auto_blocked"] == [] and await kanban.status(card) == "ready"


async def test_a_worker_that_never_finishes_its_card_is_reminded_and_then_given_up_on(world, kanban):
    card = await kanban.create("A --assignee default")
    child = await kanban.create(f"B --assignee default --parent {card}")
    kanban.dispatcher()
    await kanban.reaches(card, "blocked")
    assert ["kanban_complete" in each.last for each in world.model.requests] == [False, True] * 3
    assert await kanban.outcomes(card) == ["crashed", "crashed", "gave_up"]
    assert f"Waits for\n  └─ {card} blocked" in (await kanban(f"show {child}")).out


@pytest.mark.parametrize("outage", [fail(429, "Out of quota.", code="insufficient_quota"), fail(503)])
async def test_an_outage_or_a_planned_stop_does_not_count_as_a_failure(world, kanban, outage):
    world.configure(agent={"api_max_retries": 1})
    world.model.always(lambda request: outage)
    cards = [await kanban.create(f"{title} --assignee default --max-retries 1") for title in "ABC"]
    kanban.dispatcher()
    await kanban.until("SELECT 1 FROM events WHERE kind = 'rate_limited' LIMIT 1 OFFSET 2")
    assert await kanban.sql("SELECT status, failures, not_before - since >= 300 FROM cards") == [("ready", 0, True)] * 3

    gate = Gate()
    world.model.always(lambda request: complete_after(gate))
    world.model.will(call("kanban_heartbeat", note="The letters are sent."), when=on("A"))
    await kanban.sql("UPDATE cards SET not_before = 1")
    await gate.reached(3)
    await kanban.stop_dispatchers()
    assert await kanban.sql("SELECT status, failures, not_before FROM cards") == [("ready", 0, None)] * 3

    gate.open()
    kanban.dispatcher()
    for card in cards:
        await kanban.reaches(card, "done")
        assert await kanban.outcomes(card) == ["rate_limited", "reclaimed", "completed"]
    assert "The letters are sent." in [*filter(on("A"), world.model.requests)][-1].text


async def test_a_card_that_spends_its_budget_is_not_tried_for_ever(world, kanban):
    world.configure(budgets={"per_run": {"tokens": 10000}})
    world.model.always(lambda request: calls(call("kanban_heartbeat"), tokens=(9000, 10)))
    card = await kanban.create("A --assignee default")
    kanban.dispatcher()
    await kanban.reaches(card, "blocked")
    assert await kanban.outcomes(card) == ["crashed", "gave_up"]


async def test_a_worker_over_its_time_limit_is_stopped_and_counted(world, kanban):
    card, gate = await kanban.create("A --assignee default --max-runtime 1h --max-retries 1"), Gate()
    world.model.will(say(gate))
    kanban.dispatcher()
    await gate.reached()
    await kanban.sql("UPDATE attempts SET deadline = deadline - 3600, started_at = started_at - 3600")
    await world.model.requests[0].abandoned.wait()
    await kanban.reaches(card, "blocked")
    (gave_up,) = [each for each in (await kanban.json(f"show {card}"))["events"] if each["kind"] == "gave_up"]
    assert gave_up["payload"]["trigger_outcome"] == "timed_out" and "3600 s" in gave_up["payload"]["error"]


async def test_a_long_idle_claim_is_stale(kanban):
    card = await kanban.create("A")
    await kanban.json(f"claim {card} --ttl 999999")
    await kanban.sql("UPDATE attempts SET started_at = started_at - 20000")
    await kanban.json(f"heartbeat {card}")
    assert (await kanban.json("dispatch"))["stale"] == []
    await kanban.sql("UPDATE attempts SET heartbeat_at = heartbeat_at - 3601")
    assert (await kanban.json("dispatch"))["stale"] == [card]
    assert await kanban.sql("SELECT status, failures FROM cards") == [("ready", 0)]


async def test_dispatch_leaves_its_workers_running_and_the_next_tick_sees_them_die(world, kanban):
    async def dispatch_once():
        process = await kanban.process("kanban", "dispatch", "--json", stdout=asyncio.subprocess.PIPE)
        return json.loads((await process.communicate())[0])

    card, gate = await kanban.create("A --assignee default"), Gate()
    world.model.will(complete_after(gate), finish)
    assert [each["task_id"] for each in (await dispatch_once())["spawned"]] == [card]
    assert (await kanban.json("dispatch"))["crashed"] == []  # it is still starting
    await gate.reached()
    os.kill((await kanban.json(f"runs {card}"))[0]["worker_pid"], signal.SIGKILL)
    await world.model.requests[0].abandoned.wait()
    await kanban.sql("UPDATE attempts SET worker_pid = $1", os.getpid())  # as if its id had gone to another process

    assert (await dispatch_once())["crashed"] == [card]
    await kanban.reaches(card, "done")
    await until(lambda: not list((world.home / "run").glob("dispatch-*")))
    assert await kanban.outcomes(card) == ["crashed", "completed"]
    assert [log.name for log in (world.home / "logs").iterdir()] == ["dispatch.log"]


@sqlite_only
async def test_a_killed_dispatcher_resumes_its_worker_where_it_was(world, kanban):
    card, gate = await kanban.create("A --assignee default"), Gate()
    world.model.will(call("kanban_comment", body="Only once."), complete_after(gate), finish)
    process = await kanban.process("kanban", "daemon")
    await gate.reached()
    assert (await kanban.json("status"))["dispatcher"]["running"]
    process.kill()
    await process.wait()
    assert not (await kanban.json("status"))["dispatcher"]["running"]
    kanban.dispatcher()
    await kanban.reaches(card, "done")
    assert await kanban.outcomes(card) == ["completed"] and len(await kanban.sql("SELECT 1 FROM comments")) == 1


@postgres_only
async def test_a_swarm_typed_in_a_chat_runs_across_machines(world, kanban, tmp_path):
    world.configure(kanban={"machine_name": "hub"})
    kanban.dispatcher(kanban.machine("laptop", {"client": "Builds screens", "lead-dev": ""}))
    kanban.dispatcher(kanban.machine("rack", {"server": "Builds services", "senior-dev": ""}))
    await kanban.until("SELECT 1 FROM dispatchers LIMIT 1 OFFSET 1")
    ana, deployed = world.group("ops").admin("ana"), tmp_path / "deployed"
    world.model.will(
        call("write_file", path="ui.html", content="<form>"),
        call("kanban_complete", summary="UI is built.", artifacts=["ui.html"]),
        when=on("UI"),
    )
    world.model.will(
        call("kanban_block", reason="Which port?"),
        call("write_file", path=str(deployed), content="8443"),
        finish,
        when=on("API"),
    )
    world.model.will(call("kanban_complete", summary="Fine.", metadata={"gate": "pass"}), when=on("Verify the work"))
    ui = lambda request: next(word for word in request.text.split() if word.endswith("/ui.html"))  # noqa: E731
    world.model.will(
        lambda request: call("kanban_complete", summary="Login works.", artifacts=[ui(request)]),
        when=on("Write up the result"),
    )

    await ana.says(
        '/kanban swarm "Build login" --worker client:UI --worker server:API '
        "--verifier senior-dev --synthesizer lead-dev"
    )
    await ana.says("8443", reply_to=await ana.sees("Which port?", "Reply to"))
    request = await ana.sees("From the worker", buttons=["Once"])
    await ana.presses(request, "Once")
    await ana.sees("Login works.")
    await world.settled()
    assert "Approved once by ana" in request.text and deployed.read_text() == "8443"
    assert [each.files for each in ana.room.messages if each.files] == [{"ui.html": b"<form>"}]
    assert not any("no profile" in text for text in ana.room.texts) and not (world.home / "kanban/workspaces").exists()
    shown = (await ana.asks("/kanban status")).text
    assert all(f"{name}: running" in shown for name in ("hub (gateway)", "laptop (dispatcher)", "rack (dispatcher)"))

    world.model.will(say("No."))
    await kanban(f"decompose {await kanban.create('Idea --triage')}")
    assert "client: Builds screens" in world.model.requests[-1].text


@postgres_only
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_another_machine_takes_over_from_one_that_is_killed_or_frozen(world, kanban, fault):
    card, gate = await kanban.create("A --assignee cook"), Gate()
    world.model.will(
        complete_after(gate, "From the first machine."), call("kanban_complete", summary="From the second.")
    )
    first = await kanban.process("kanban", "daemon", environ=kanban.machine("one", {"cook": ""}))
    await gate.reached()
    kanban.dispatcher(kanban.machine("two", {"cook": ""}))
    first.send_signal(fault)
    gate.open()
    await kanban.sql("UPDATE attempts SET expires = expires - 900")
    await kanban.reaches(card, "done")
    if fault == signal.SIGSTOP:
        first.send_signal(signal.SIGCONT)
        await until(lambda: not world.rows("SELECT 1 FROM runs WHERE state != 'ended'", file="../one/talaria.db"))
        first.terminate()
        assert await first.wait() == 0
    assert await kanban.outcomes(card) == ["reclaimed", "completed"]
    assert (await kanban.json(f"show {card}"))["latest_summary"] == "From the second."
    assert (await kanban.events(card)).count("completed") == 1


@postgres_only
async def test_a_process_that_freezes_in_the_middle_of_a_statement_loses_its_locks(kanban, monkeypatch):
    card = await kanban.create("A")
    frozen = await asyncpg.connect(kanban.url, server_settings={"application_name": "talaria"})
    await frozen.execute("BEGIN; SELECT 1 FROM talaria_kanban.cards FOR UPDATE")
    await frozen.prepare("SELECT 2")
    # A shorter `IDLE_SECONDS` would also end the command's own transaction on a busy machine.
    sooner = postgres._TERMINATE_FROZEN_CLIENTS.replace("$1", "$1::float / 20")
    monkeypatch.setattr(postgres, "_TERMINATE_FROZEN_CLIENTS", sooner)
    monkeypatch.setattr(postgres, "LOCK_WAIT_SECONDS", 0.5)
    assert (await kanban.json(f"complete {card}"))["status"] == "done"
    await until(frozen.is_closed)


@postgres_only
async def test_an_approval_for_a_worker_whose_machine_died_is_refused(world, kanban, tmp_path):
    ana = world.admin()
    world.model.will(call("write_file", path=str(tmp_path / "deployed"), content="x"))
    await ana.says("/kanban create Deploy --assignee cook")
    kanban.dispatcher(kanban.machine("one", {"cook": ""}))
    request = await ana.sees("From the worker", buttons=["Once"])
    await kanban.stop_dispatchers()
    await kanban.sql("UPDATE attempts SET expires = 1")
    await kanban.until("SELECT 1 FROM cards WHERE status = 'ready'")
    await ana.presses(request, "Once")
    await ana.sees("That was cancelled")


@postgres_only
async def test_a_typed_answer_finds_a_request_from_another_machine_in_its_own_thread(world, kanban, tmp_path):
    ops = world.group("ops")
    ana, elsewhere = ops.new_thread().admin("ana"), ops.new_thread().admin("ana")
    steps = [call("write_file", path=str(tmp_path / name), content="x") for name in ("first", "second")]
    world.model.will(*steps, finish, when=on("Deploy"))
    await ana.says("/kanban create Deploy --assignee cook")
    kanban.dispatcher(kanban.machine("one", {"cook": ""}))
    await ana.sees("From the worker", "first", buttons=["Once"])
    assert "No request" in (await elsewhere.asks("/approve")).text
    await ana.says("/approve")
    theirs = await ana.sees("From the worker", "second", buttons=["Once"])
    assert (tmp_path / "first").exists()

    world.model.will(call("write_file", path=str(tmp_path / "own"), content="x"), when="write mine")
    await ana.says("@talaria write mine")
    await ana.sees("asks an admin", "own", buttons=["Once"])
    await ana.says("/approve")
    await ana.sees("Several are waiting", "second")
    await ana.says("/deny not today", reply_to=theirs)
    await ana.sees("Finished Deploy.")
    assert "They said: not today" in world.model.requests[-1].text
    assert not (tmp_path / "second").exists() and not (tmp_path / "own").exists()


@postgres_only
async def test_chat_answers_while_postgresql_is_down_and_no_card_is_lost(world, kanban, engine):
    ana, gate, stuck = world.admin(), Gate(), Gate()
    world.model.will(complete_after(gate, "Kept."), when=on("Patient"))
    world.model.will(say(stuck), *[finish] * 3, when=on("Fenced"))  # a busy machine may cost it another short lease
    await kanban.process("kanban", "daemon", environ=kanban.machine("one", {"cook": ""}))
    kanban.dispatcher(kanban.machine("two", {"baker": ""}, SHORT_LEASE))
    await ana.says("/kanban create Patient --assignee cook")
    await gate.reached()
    await ana.says("/kanban create Fenced --assignee baker")
    await stuck.reached()

    await asyncio.to_thread(engine.stop)
    try:
        gate.open()
        await next(filter(on("Fenced"), world.model.requests)).abandoned.wait()  # it could not renew its claim
        await ana.says("/kanban list")
        await ana.sees("Cannot use postgresql://127.0.0.1")
        world.model.will(call("kanban_create", title="X", assignee="cook"), lambda request: say(request.last))
        await ana.says("make a card")
        await ana.sees("The board is unavailable.")
    finally:
        await asyncio.to_thread(engine.start)
    await ana.sees("Kept.")
    await until(lambda: any("Finished Fenced." in text for text in ana.room.texts))
    outcomes = await kanban.sql(
        "SELECT title, outcome FROM attempts JOIN cards ON cards.id = card ORDER BY title, attempts.id"
    )
    assert set(outcomes[:-2]) == {("Fenced", "reclaimed")}
    assert outcomes[-2:] == [("Fenced", "completed"), ("Patient", "completed")]


@postgres_only
async def test_writers_that_overlap_neither_strand_a_child_nor_close_a_cycle(kanban):
    a, b = await kanban.create("A"), await kanban.create("B")
    child, board = await kanban.create(f"C --parent {a} --parent {b}"), Board(kanban.store, "default")

    async def overlapping(rule, first, second):
        """The first stays uncommitted until the second is waiting for it, or has finished."""
        written = asyncio.Event()

        async def slowly(desk):
            await rule(desk, *first)
            written.set()
            while not later.done() and not await kanban.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):  # noqa: ASYNC110
                await asyncio.sleep(0.002)

        async def meanwhile():
            await written.wait()
            await board.write(rule, *second)

        later = asyncio.create_task(meanwhile())
        await board.write(slowly)
        await later

    await overlapping(rules.complete, [a], [b])
    assert await kanban.status(child) == "ready"

    w, x, y, z = [await kanban.create(title) for title in "WXYZ"]
    for parent, waiter in ((x, y), (z, w)):
        await kanban.json(f"link {parent} {waiter}")
    with pytest.raises(UserError, match="cycle"):
        await overlapping(links.link, [w, x], [y, z])


@sqlite_only
async def test_the_dispatcher_runs_as_a_daemon_unless_the_gateway_dispatches(world, kanban):
    async def talaria(*words):
        process = await kanban.process(*words, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0].decode(), process.returncode

    world.model.always(finish)
    world.configure(kanban={"dispatch_in_gateway": False})
    ana = world.admin()
    await ana.says("/kanban create Sweep --assignee default")
    await ana.sees("No dispatcher is running")
    assert (await world.cli("dispatcher", "status")).code == 1
    try:
        assert (await talaria("dispatcher", "start", "--daemon"))[1] == 0
        await ana.sees("Finished Sweep.")
        assert (await world.cli("dispatcher", "status")).code == 0
    finally:
        assert (await world.cli("dispatcher", "stop")).code == 0
    await world.stop()

    world.configure(kanban={"dispatch_in_gateway": True})
    world.platform.connected.clear()
    await kanban.process("gateway", "run")
    await world.platform.connected.wait()
    printed = await world.cli("dispatcher", "start", "--daemon")
    assert (printed.code, printed.out) == (0, "The gateway is running and dispatches already.\n")
