import json
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from core.cron import scheduler, service
from core.maintenance.erase_person import erase_person
from tests.world.model import Gate, call, calls, fail, say
from tests.world.platform import Fault
from tests.world.rig import until

telegram_only = pytest.mark.platforms("telegram")
HOUR = 3600
SKILLS = Path(__file__).parents[2] / "core/agent/builtin_skills"


def by_job(request):
    return "running a scheduled job" in request.system


class Clock:
    """The wall clock of the whole process, which can be set."""

    def __init__(self, monkeypatch):
        self.ahead, real = 0, time.time
        monkeypatch.setattr(time, "time", lambda: real() + self.ahead)
        monkeypatch.setattr(scheduler, "MAX_SLEEP_SECONDS", 0.02)

    def set(self, text):
        self.ahead += datetime.fromisoformat(text).timestamp() - time.time()


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def ana(world):
    world.model.always(lambda request: say(f"{'Ran' if by_job(request) else 'Heard'} {request.last.splitlines()[-1]}"))
    return world.admin("ana")


async def list_jobs(world):
    return (await world.cli("cron", "list", "--all", "--json")).json


async def run_now(world, person, options="check"):
    await person.says(f"/cron add every 1h --name check {options}")
    await person.sees("Scheduled.")
    await person.says("/cron run check")
    await person.sees("Queued to run")


def script(world, name, text):
    (world.home / "scripts").mkdir(exist_ok=True)
    (world.home / "scripts" / name).write_text(text)


@telegram_only
async def test_the_agent_lists_every_job(world, ana):
    made = [call("cronjob", action="create", schedule="30m", prompt=f"job {number}.") for number in range(51)]
    world.model.will(calls(*made), call("cronjob", action="list"), say("Listed."))
    await ana.says("make the jobs, and list them")
    await ana.sees("Listed.")
    assert len(json.loads(world.model.requests[-1].last)) == 51


async def test_a_job_that_the_agent_made_reports_here_and_a_reply_goes_on_from_its_run(world, ana, clock):
    world.model.will(call("cronjob", action="create", schedule="30m", prompt="count the stock", name="stock"))
    world.model.will(call("terminal", command="expr 700 + 31"), say("Stock is **fine**."), when=by_job)
    await ana.says("check the stock in half an hour")
    await ana.sees('"state": "scheduled"')
    clock.ahead += 1801
    report = await ana.sees("⏰ stock", "Stock is fine.")
    job = next(filter(by_job, world.model.requests))
    assert "half an hour" not in job.text and "cronjob" not in job.text and "clarify" not in job.tools

    await world.settled()
    [stored] = await list_jobs(world)
    assert (stored["state"], stored["last_status"], stored["last_delivery"]) == ("completed", "ok", "delivered")
    assert [file.read_text() for file in world.home.glob("cron/output/*/*.md")] == ["Stock is **fine**.\n"]
    await ana.asks("how many?", reply_to=report)
    assert "731" in world.model.requests[-1].last and "count the stock" in world.model.requests[-1].last


@pytest.mark.platforms("slack")
async def test_a_thread_under_a_jobs_message_is_a_reply_to_it(world, ana):
    await run_now(world, ana, "count the stock")
    report = await ana.sees("Job: check")
    await world.settled()
    await ana.inside(replace(ana.room, thread=report.ref)).asks("how many?")
    assert "Its task: count the stock" in world.model.requests[-1].last


@telegram_only
async def test_another_person_who_replies_is_told_only_what_was_posted(world, ana):
    ops = world.group("ops")
    world.model.will(call("terminal", command="expr 7000000000 + 31"), say("All well."), when=by_job)
    await run_now(world, ana.inside(ops), "look in the safe")
    report = await ana.inside(ops).sees("All well.")
    await world.settled()
    await ops.member("ben").asks("how so?", reply_to=report)
    assert (
        "scheduled job" in (heard := world.model.requests[-1].text)
        and "7000000031" not in heard
        and "safe" not in heard
    )


@telegram_only
async def test_what_was_missed_while_down_runs_once_and_in_its_own_zone(world, ana, clock):
    world.configure(timezone="Asia/Shanghai")
    clock.set("2027-03-01T00:00Z")
    await ana.says("/cron add 30 14 * * * brew tea")
    await ana.sees("next Mon 2027-03-01 14:30 CST")
    await world.stop()
    clock.set("2027-03-05T01:00Z")
    await world.start()
    await ana.sees("Ran brew tea")
    await world.restart()
    await world.settled()
    assert world.rows("SELECT count(*) FROM firings") == [(1,)]
    assert world.rows("SELECT next_at FROM jobs") == [(datetime(2027, 3, 5, 6, 30, tzinfo=UTC).timestamp(),)]

    world.configure(timezone="UTC")
    await until(lambda: world.rows("SELECT next_at FROM jobs")[0][0] % 86400 == 14.5 * HOUR)


@telegram_only
async def test_a_clock_that_jumps_neither_repeats_nor_starves_a_job(world, ana, clock):
    clock.set("2027-03-01T08:00Z")
    await ana.asks("/cron add 0 9 * * * wake up")
    clock.set("2027-03-01T09:00:01Z")
    await ana.sees("Ran wake up")
    clock.set("2027-03-01T08:30Z")
    await world.settled()
    assert (await list_jobs(world))[0]["next_run_at"].startswith("2027-03-02")

    clock.set("2037-01-01T00:00Z")
    await ana.sees("Ran wake up")
    clock.set("2027-03-02T07:00Z")
    await until(lambda: world.rows("SELECT next_at FROM jobs")[0][0] < time.time() + 3 * HOUR)
    assert world.rows("SELECT count(*) FROM firings") == [(2,)]


@telegram_only
async def test_the_terminal_manages_jobs_and_wakes_the_gateway(world, ana, monkeypatch):
    world.configure_platform(home_channel={"chat_id": ana.room.chat})
    world.configure(cron={"wrap_response": False})
    made = await world.cli("cron", "create", "every 2h", "sweep", "--name", "Floor", "--deliver", "telegram")
    assert made.code == 0 and "not running" in made.err
    await world.start()
    assert (await world.cli("cron", "pause", "floor", "--json")).json["state"] == "paused"
    assert (await world.cli("cron", "status", "--json")).json["paused"] == 1
    assert (await world.cli("cron", "resume", "floor", "--json")).json["state"] == "scheduled"
    due = int(time.time()) + 1
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: due - 0.1)  # however long the edit takes
        soon = datetime.fromtimestamp(due, UTC).isoformat()
        assert (await world.cli("cron", "edit", "floor", "--prompt", "mop", "--schedule", soon)).code == 0
    assert (await ana.sees("Ran")).text == "Ran mop"
    await world.settled()  # until its delivery is on record, the output counts as the only copy
    assert (await world.cli("cron", "remove", "floor")).code == 0
    assert await list_jobs(world) == [] and not list(world.home.glob("cron/output/*"))
    assert world.rows("SELECT count(*) FROM sessions") == [(0,)]


@telegram_only
async def test_a_wrong_job_is_refused_and_nothing_is_stored(world):
    (world.folder / "outside.sh").write_text("echo no")
    for words, cause in (
        (["soon", "x"], "not a schedule"),
        (["2001-01-01", "x"], "has passed"),
        (["1h"], "prompt"),
        (["1h", "x", "--no-agent"], "needs a script"),
        (["1h", "x", "--script", "../../outside.sh"], "no script"),
        (["1h", "x", "--workdir", "/no/such/folder"], "folder"),
        (["1h", "x", "--workdir", str(world.home)], "private"),
        (["1h", "x", "--deliver", "pigeon"], "not an enabled platform"),
        (["1h", "x", "--deliver", "telegram"], "no home channel"),
        (["1h", "x", "--skill", "juggling"], "no skill"),
        (["1h", "x", "--repeat", "-1"], "repeat count"),
    ):
        printed = await world.cli("cron", "create", *words)
        assert printed.code and cause in printed.err, words
    assert await list_jobs(world) == []


@telegram_only
async def test_repeats_overlaps_silence_and_retention(world, ana, clock):
    gate = Gate()
    world.configure(cron={"output_retention": 2})
    world.model.will(say(gate, "[SILENT]"), say("[SILENT]"), say("Third."), when=by_job)
    await ana.asks("/cron add every 1h --repeat 3 look")

    async def an_hour_passes():
        before = world.rows("SELECT next_at FROM jobs")
        clock.ahead += HOUR
        await until(lambda: world.rows("SELECT next_at FROM jobs") != before)

    await an_hour_passes()
    await gate.reached()
    await an_hour_passes()
    gate.open()
    for _ in range(2):
        await world.settled()
        await an_hour_passes()
    await ana.sees("Third.")
    assert not any("SILENT" in text for text in ana.room.texts)
    assert sum(map(by_job, world.model.requests)) == 3 and (await list_jobs(world))[0]["state"] == "completed"
    assert len(list(world.home.glob("cron/output/*/*"))) == 2 == len(world.rows("SELECT * FROM firings"))


@telegram_only
async def test_output_that_no_chat_received_outlives_retention_and_its_job(world, ana):
    world.configure(cron={"output_retention": 1})
    await world.start()
    job = (await world.cli("cron", "create", "every 1d", "log the fridge", "--json")).json["id"]
    for _ in range(3):
        await world.cli("cron", "run", job)
        await until(lambda: not world.rows("SELECT 1 FROM firings WHERE outcome IS NULL"))
    assert len(world.rows("SELECT * FROM firings")) == 1
    max(world.home.glob("cron/output/*/*")).unlink()  # as if the disk had been full when that run ended
    await world.cli("cron", "remove", job)
    assert [file.read_text() for file in world.home.glob("cron/output/*/*")] == ["Ran log the fridge\n"] * 3


@telegram_only
async def test_erasing_a_person_erases_the_output_that_their_removed_job_left(world, ana):
    await run_now(world, ana, "--deliver local check")
    await until(lambda: list(world.home.glob("cron/output/*/*.md")))
    await ana.asks("/cron remove check")
    assert list(world.home.glob("cron/output/*/*.md"))
    await erase_person(world.services, f"telegram:{ana.id}", lambda text: None)
    assert not list(world.home.glob("cron/output/*")) and not world.rows("SELECT * FROM removed_jobs")


@telegram_only
async def test_a_job_waits_out_a_model_outage_and_repeats_none_of_its_calls(world, ana, clock):
    world.configure(agent={"api_max_retries": 1})
    world.model.will(call("terminal", command="echo once >> tally"), fail(503), fail(503), say("Late."), when=by_job)
    await ana.asks("/cron add 1h report")
    clock.ahead += HOUR + 5
    await ana.sees("From the job report", "The scripted model failed", "tried again later")
    await world.crash_and_restart()
    clock.ahead += 120
    await until(lambda: world.rows("SELECT 1 FROM firings WHERE retry_at > ?", time.time()))
    clock.ahead += 240
    await ana.sees("Late.")
    assert (world.workspace / "tally").read_text() == "once\n"
    assert sum("tried again" in text for text in ana.room.texts) == 1
    assert (await list_jobs(world))[0]["last_status"] == "ok"


@telegram_only
async def test_a_job_gives_up_after_a_day_of_outage(world, ana, clock):
    world.configure(agent={"api_max_retries": 1})
    world.model.will(fail(503), fail(503), when=by_job)
    await ana.asks("/cron add 1h report")
    clock.ahead += HOUR + 5
    await ana.sees("tried again later")
    clock.ahead += 25 * HOUR
    await ana.sees("The job report", "failed")


@telegram_only
async def test_no_more_jobs_run_at_once_than_is_allowed(world, ana, clock):
    gate = Gate()
    world.configure(cron={"max_parallel_jobs": 1})
    world.model.will(say(gate, "First."), say("Second."), when=by_job)
    await ana.asks("/cron add 1h one")
    await ana.asks("/cron add 1h two")
    clock.ahead += HOUR + 5
    await gate.reached()
    assert sorted(world.rows("SELECT state FROM runs")) == [("queued",), ("running",)]
    gate.open()
    await ana.sees("Second.")


@telegram_only
async def test_a_job_that_idles_is_stopped_and_its_owner_told(world, ana):
    world.set_env(TALARIA_CRON_TIMEOUT="0.3")
    world.model.will(say(Gate()), when=by_job)
    await run_now(world, ana, "--deliver local check")
    await ana.sees("The job check", "failed", "Nothing happened")
    [stored] = await list_jobs(world)
    assert (stored["last_status"], stored["last_delivery"]) == ("error", "none")


@telegram_only
async def test_a_rejected_message_is_recorded_separately_from_the_run_and_reported(world, ana):
    gate = Gate()
    world.model.will(say(gate, "News."), when=by_job)
    await run_now(world, ana, f"--deliver telegram:{world.group('ops').chat} check")
    await gate.reached()
    world.platform.fail_next("send", Fault.REFUSED, Fault.REFUSED)
    world.platform.fail_next("upload", Fault.REFUSED)
    gate.open()
    await ana.sees("ran, but its message was not delivered")
    [stored] = await list_jobs(world)
    assert (stored["last_status"], stored["last_delivery"]) == ("ok", "failed")


@telegram_only
@pytest.mark.parametrize(("mode", "result"), [("ask", "swept"), ("deny", "may not ask"), ("approve", "swept")])
async def test_a_jobs_risky_command_follows_cron_mode(world, ana, mode, result):
    world.configure(approvals={"cron_mode": mode})
    world.model.will(call("terminal", command="rm -rf ~/build; echo swept"), when=by_job)
    await run_now(world, ana)
    if mode == "ask":
        await ana.presses(await ana.sees("From the job check", buttons=["Once"]), "Once")
    await ana.sees("Job: check", result)


@telegram_only
async def test_a_job_whose_request_nobody_answers_says_so_even_if_it_delivers_nowhere(world, ana):
    world.configure(approvals={"timeout": 1})
    world.model.will(call("terminal", command="rm -rf ~/build"), say("[SILENT]"), when=by_job)
    await ana.asks("hello")
    await world.cli("cron", "create", "1h", "tidy")
    await world.cli("cron", "run", "tidy")
    await ana.sees("The job tidy", "needed an approval", "rm -rf")
    assert (await list_jobs(world))[0]["last_status"] == "error"


@telegram_only
async def test_scripts_feed_the_prompt_or_are_the_message(world, ana):
    script(world, "disk.py", "import os; print('disk 93%', os.environ.get('TELEGRAM_BOT_TOKEN'))")
    script(world, "plain.sh", "echo '**as it is**'")
    script(world, "quiet.sh", "true")
    script(world, "broken.sh", "echo 'no such disk' >&2; exit 3")
    await run_now(world, ana, "--script disk.py judge it")
    await ana.sees("Job: check")
    assert "disk 93% None" in world.model.requests[-1].text
    for name in ("plain.sh", "quiet.sh", "broken.sh"):
        await world.cli("cron", "edit", "check", "--script", name, "--no-agent")
        await world.cli("cron", "run", "check")
        await world.settled()
    *_, plain, broken = ana.room.texts
    assert plain == "Job: check\n**as it is**" and "exit code 3" in broken and "no such disk" in broken
    assert len(world.model.requests) == 1


@telegram_only
@pytest.mark.process
async def test_a_script_that_a_crash_cut_off_is_ended_and_not_repeated(world, ana):
    script(world, "pay.sh", "echo $$ >> paid; sleep 300")
    await run_now(world, ana, "--script pay.sh --no-agent")
    paid = world.home / "scripts/paid"
    await until(lambda: paid.exists() and paid.read_text())
    await world.crash_and_restart()
    await ana.sees("failed", "outcome is unknown")
    [process] = paid.read_text().split()
    await until(lambda: not Path(f"/proc/{process}").exists())


@telegram_only
async def test_a_member_has_only_their_own_plain_jobs(world, ana):
    ben, ops = world.member("ben"), world.group("ops")
    script(world, "disk.sh", "df")
    await ana.asks("/cron add 1h --name payroll pay everyone")
    for option in ("--script disk.sh", f"--workdir {world.folder}", f"--deliver telegram:{ops.chat}", "--model big"):
        assert "Only an admin" in (await ben.asks(f"/cron add 1h {option} x")).text
    assert "no jobs" in (await ben.asks("/cron")).text
    assert "no job" in (await ben.asks(f"/cron remove {(await list_jobs(world))[0]['id']}")).text
    assert "no jobs" in (await ana.inside(ops).asks("/cron list")).text

    await run_now(world, ben)
    await ben.sees("Ran check")
    assert "terminal" not in world.model.requests[-1].tools
    assert "Only an admin's job" in (await ana.asks("/cron edit check --script disk.sh")).text


@telegram_only
async def test_a_member_has_a_limited_number_of_jobs(world, ana, monkeypatch):
    monkeypatch.setattr(service, "MAX_JOBS_PER_MEMBER", 1)
    ben = world.member("ben")
    assert "Scheduled" in (await ben.asks("/cron add 1h one")).text
    assert "Remove one first" in (await ben.asks("/cron add 1h two")).text


@telegram_only
async def test_a_job_has_its_own_folder_skill_and_model(world, ana):
    (folder := world.folder / "project").mkdir()
    world.model.will(call("terminal", command="pwd"), when=by_job)
    await run_now(world, ana, f"--workdir {folder} --skill writing-plans --model other where")
    await ana.sees(f"Ran {folder}")
    assert world.model.requests[-1].model == "other"
    assert (SKILLS / "writing-plans/SKILL.md").read_text().strip().splitlines()[-1] in world.model.requests[-1].system


@telegram_only
async def test_a_job_keeps_no_right_that_its_owner_has_lost(world, ana, clock):
    bo, ben = world.admin("bo"), world.member("ben")
    script(world, "disk.sh", "df")
    await ana.asks("hello")
    await ben.asks("/cron add every 1h gossip")
    await bo.asks("/cron add every 1h audit")
    await bo.asks("/cron add every 1h --script disk.sh --no-agent")
    world.configure_platform(allow_admin_from=[ana.id], allow_from=[ana.id, bo.id])
    await ana.asks("hello again")
    clock.ahead += HOUR + 5

    assert "gossip" not in (await ana.sees("is paused", "no longer admitted")).text
    await bo.sees("disk.sh", "is paused", "Only an admin")
    await bo.sees("Ran audit")
    [job] = filter(by_job, world.model.requests)
    assert "terminal" not in job.tools and len(ben.room.texts) == 1


@telegram_only
async def test_a_job_has_no_toolset_that_the_turn_which_made_it_lacked(world, ana):
    world.configure(toolsets=["cronjob", "file"])
    world.model.will(call("cronjob", action="create", schedule="1h", prompt="peek"))
    await ana.asks("later")
    await world.settled()
    world.configure(toolsets=["all"])
    world.model.will(call("cronjob", action="run", job_id="peek"))
    await ana.says("now")
    await ana.sees("Ran peek")
    [job] = filter(by_job, world.model.requests)
    assert "read_file" in job.tools and "terminal" not in job.tools


@telegram_only
async def test_a_mirrored_message_enters_the_history_between_turns(world, ana):
    gate = Gate()
    world.configure(cron={"mirror_delivery": True})
    world.model.will(say(gate, "Slow answer."))
    world.model.will(say("The kettle is hot."), when=by_job)
    await ana.says("think")
    await gate.reached()
    await run_now(world, ana)
    await ana.sees("The kettle is hot.")
    gate.open()
    await world.settled()
    await ana.asks("and?")
    history = world.model.requests[-1].text
    assert history.index("Slow answer.") < history.index("The kettle is hot.")


@telegram_only
async def test_a_daily_budget_stops_a_job_a_subagent_and_a_card_across_a_restart(world, ana):
    gate, bo, cy = Gate(), world.admin("bo"), world.admin("cy")
    steps = iter(range(1000))

    def loop(request):
        if "dispatched" in request.last:
            return say("On it.", tokens=(1, 1))
        return say(*([gate] if next(steps) >= 4 else []), calls=call("todo").calls, tokens=(10_000, 0))

    world.configure(budgets={"daily": {"tokens": 150_000}})
    world.model.will(call("delegate_task", goal="spin"))
    world.model.always(loop)
    await bo.says("delegate it")
    await bo.sees("On it.")
    await run_now(world, ana)
    await cy.says("/kanban create spin --assignee default")
    await gate.reached(3)
    await world.crash_and_restart()
    gate.open()

    for person in (ana, bo, cy):
        await person.sees("raise budgets.daily")
    await world.settled()
    asked = len(world.model.requests)
    await world.cli("cron", "run", "check")
    await ana.sees("failed 2 times in a row")
    assert len(world.model.requests) == asked
    assert [sum("raise budgets.daily" in text for text in each.room.texts) for each in (ana, bo, cy)] == [1, 1, 1]
    assert world.rows("SELECT sum(input) FROM spending")[0][0] < 150_000 + 3 * 10_000
    usage = json.dumps((await world.cli("insights", "--json")).json)
    assert (await list_jobs(world))[0]["id"] in usage and bo.id in usage


async def test_a_job_delivers_to_each_place_in_a_list_once_and_into_a_thread(world, ana):
    ops, name = world.group(), world.platform.name
    thread = ops.new_thread()
    await run_now(world, ana, f"--deliver origin,{name}:{ops.chat}:{thread.thread},{name}:{ana.room.chat},local look")
    await world.settled()
    assert [sum("Job: check" in text for text in room.texts) for room in (ana.room, thread, ops)] == [1, 1, 0]
