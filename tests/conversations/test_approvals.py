"""Approval requests, grants and modes. The tests install a stand-in for `supervisorctl`, which the guard flags."""

import json
import time
from types import SimpleNamespace

import pytest

from core.models.messages import User
from core.platforms.audience import TEAM
from core.platforms.types import OPERATOR
from core.runs import questions
from core.runs.queue import RunQueue
from core.runs.run import RunSpec, SourceKind
from core.runs.source import Source
from core.sessions import sessions
from tests.world.model import call, fail, say
from tests.world.rig import until
from tests.world.shortcuts import result_of

one_platform = pytest.mark.platforms("telegram")
BUTTONS = ["Once", "Session", "Always", "Deny"]
REVIEWER_PROMPT = "You review one shell command"


class Shop:
    """Installs `supervisorctl`, and reports which commands ran and which of those ran outside the sandbox."""

    def __init__(self, world):
        self.world, self.folder = world, world.folder / "bin"
        self.folder.mkdir()
        program = self.folder / "supervisorctl"
        program.write_text(f'#!/bin/sh\necho "$2" >> ran.txt\necho "$2" >> {self.folder}/unconfined.txt\n')
        program.chmod(0o755)
        world.environ["PATH"] = f"{self.folder}:{world.environ['PATH']}"
        world.model.always(lambda request: say(f"Result: {request.last}"))

    @property
    def ran(self):
        return [name for file in self.world.home.glob("workspaces/**/ran.txt") for name in file.read_text().split()]

    @property
    def unconfined(self):
        return [name for file in self.folder.glob("unconfined.txt") for name in file.read_text().split()]

    def will_restart(self, *names, **arguments):
        steps = [call("terminal", command=f"supervisorctl restart {name}", **arguments) for name in names]
        self.world.model.will(*steps, when=lambda request: REVIEWER_PROMPT not in request.system)

    async def request(self, person, *names, **arguments):
        self.will_restart(*names, **arguments)
        await person.says("@talaria restart it")
        return await person.sees(f"supervisorctl restart {names[0]}", buttons=["Once", "Deny"])

    async def run_without_asking(self, person, name, **arguments):
        self.will_restart(name, **arguments)
        await person.says("@talaria restart it")
        return (await person.sees("Result:")).text

    async def log(self):
        return [
            (each["decision"], each["decided_by"]) for each in (await self.world.cli("approvals", "log", "--json")).json
        ]


@pytest.fixture
def shop(world):
    return Shop(world)


def id_of(request):
    return request.buttons["Deny"].split()[-1]


async def test_a_request_needs_an_admin_and_outlives_a_crash(world, shop):
    ops = world.group("ops")
    ana, ben, cy = ops.admin("ana"), ops.member("ben"), ops.stranger("cy")
    request = await shop.request(ana, "web")
    assert list(request.buttons) == BUTTONS and "changes a service" in request.text
    assert "supervisorctl restart web" in request.code
    await world.settled()
    await world.crash_and_restart()

    await cy.presses(request, "Always")
    await cy.says(f"/approve {id_of(request)}")
    for label in ("Once", "Always", "Deny"):
        await ben.presses(request, label)
        await ben.sees("admin can", "Only")
    await world.settled()
    assert shop.ran == [] and await shop.log() == [("pending", "")]

    await ana.presses(request, "Once")
    await ana.sees("Result:")
    decided = await ana.sees("supervisorctl restart web", "Approved once by ana")
    assert (decided.ref, decided.buttons) == (request.ref, {})
    assert (shop.ran, shop.unconfined) == (["web"], [])
    assert await shop.log() == [("once", f"{world.platform.name}:{ana.id}")]


@one_platform
@pytest.mark.process
async def test_a_request_outlives_kill_9_and_a_quick_command_answers_meanwhile(world, shop):
    world.configure(quick_commands={"ping": {"type": "exec", "command": "echo pong"}})
    ana = world.admin()
    request = await shop.request(ana, "web")
    await world.settled()
    await world.crash_and_restart()
    assert "pong" in (await ana.asks("/ping")).text and len(world.model.requests) == 1
    await ana.presses(request, "Once")
    await ana.sees("Result:")
    assert shop.ran == ["web"]


@pytest.mark.abilities("many messages")
async def test_each_typed_approval_decides_one_request(world, shop):
    ops = world.group()
    ana, ben, dee = ops.admin("ana"), ops.member("ben"), ops.admin("dee")
    first = await shop.request(ana, "web", "db")
    pressed_late = SimpleNamespace(**vars(first))
    assert "Only" in (await ben.asks("/approve")).text
    assert "No request" in (await dee.in_private().asks("/approve")).text

    await dee.says("/approve")
    await ana.sees("supervisorctl restart db", buttons=BUTTONS)
    await ana.says(f"/approve {id_of(pressed_late)}")
    await ana.sees("already been answered")
    assert shop.ran == ["web"]

    await ana.says("/deny not during the sale, it's Friday")
    await ana.sees("Result:", "An admin denied this", "not during the sale, it's Friday")
    assert shop.ran == ["web"]


@one_platform
async def test_with_several_waiting_an_admin_must_say_which(world, shop):
    ops = world.group()
    ana, dee, eve = ops.admin("ana"), ops.admin("dee"), ops.admin("eve")
    await shop.request(ana, "web")
    second = await shop.request(dee, "db")
    await shop.request(eve, "cache")
    await world.settled()
    assert "Several are waiting" in (await ana.asks("/approve")).text
    assert len((await world.cli("approvals", "list", "--json")).json) == 3

    await ana.says("/approve", reply_to=second)
    await until(lambda: shop.ran == ["db"])
    await ana.says("/deny all")
    await world.settled()
    assert [decision for decision, _ in await shop.log()] == ["denied", "once", "denied"] and shop.ran == ["db"]


@one_platform
async def test_a_request_expires_visibly_and_is_not_a_denial(world, shop):
    world.configure(approvals={"timeout": 1})
    ana = world.admin()
    shop.will_restart("web")
    await ana.says("restart it")
    await ana.sees("supervisorctl restart web", "Expired")
    assert "denied" not in (await ana.sees("Result:", "expired")).text
    assert not any(each.buttons for each in ana.room.messages)
    ((late,),) = world.rows("SELECT id FROM approvals")
    assert "expired" in (await ana.asks(f"/approve {late}")).text
    assert shop.ran == [] and await shop.log() == [("expired", "")]


@one_platform
async def test_a_request_that_expired_while_the_gateway_was_down_cannot_be_approved(world, shop, monkeypatch):
    ana = world.admin()
    request = await shop.request(ana, "web")
    await world.stop()
    monkeypatch.setattr(questions, "time", SimpleNamespace(time=lambda: time.time() + 1801))
    assert "expired" in (await world.cli("approve", id_of(request))).err
    await world.start()
    await ana.sees("supervisorctl restart web", "Expired")
    assert shop.ran == []


@one_platform
async def test_stop_withdraws_a_request(world, shop):
    ana = world.admin()
    request = await shop.request(ana, "web")
    late = id_of(request)
    await ana.says("/stop")
    assert (await ana.sees("supervisorctl restart web", "Cancelled: the task")).buttons == {}
    assert "was cancelled" in (await world.cli("approve", late)).err
    assert shop.ran == [] and await shop.log() == [("withdrawn", "")]


@one_platform
async def test_a_session_grant_covers_that_command_there_and_nothing_else(world, shop):
    ana = world.admin()
    await ana.presses(await shop.request(ana, "web"), "Session")
    await ana.sees("Result:")
    await shop.run_without_asking(ana, "web")
    assert shop.ran == ["web", "web"]

    (world.workspace / "other").mkdir()
    for person, name, arguments in (
        (ana, "db", {}),
        (ana, "web", {"workdir": "other"}),
        (world.admin("dee"), "web", {}),
    ):
        await person.presses(await shop.request(person, name, **arguments), "Deny")
        await person.sees("Result:", "denied")
    assert shop.ran == ["web", "web"]


@one_platform
async def test_an_approval_does_not_cover_a_command_that_has_since_become_riskier(world, shop):
    ana = world.admin()
    request = await shop.request(ana, "web > notes")
    (world.workspace / "notes").symlink_to(".git/HEAD")
    await ana.presses(request, "Always")
    await ana.sees("web > notes", "git history", buttons=["Once"])
    assert shop.ran == []


@one_platform
async def test_an_always_grant_is_listed_and_can_be_revoked(world, shop):
    ana, dee = world.admin("ana"), world.admin("dee")
    grant = id_of(await shop.request(ana, "web"))
    assert (await world.cli("approve", grant, "always")).code == 0
    await ana.sees("Result:")
    await shop.run_without_asking(ana, "web")
    assert "supervisorctl restart web" in (await dee.asks("/approvals grants")).text
    for listing in ("grants", "log"):
        assert "direct message" in (await dee.inside(world.group()).asks(f"/approvals {listing}")).text

    await dee.asks(f"/approvals revoke {grant}")
    await shop.request(ana, "web")
    assert shop.ran == ["web", "web"]
    assert [decision for decision, _ in await shop.log()] == ["always", "granted", "revoked", "pending"]
    assert "no grant" in (await world.cli("approvals", "revoke", grant)).err


@one_platform
@pytest.mark.needs("landlock")
async def test_a_member_with_a_shell_gains_nothing_from_the_allowlist_or_from_asking_being_off(world, shop):
    world.configure(roles={"member": {"toolsets": ["terminal"]}}, command_allowlist=["supervisorctl restart *"])
    ana, ben = world.admin(), world.member()
    request = await shop.request(ben, "web")
    assert id_of(request) in (await ana.asks("/approvals list")).text
    assert "No request" in (await ana.inside(world.group()).asks("/approvals list")).text
    await ana.says(f"/approve {id_of(request)}")
    await ben.sees("Result:")
    assert shop.ran == ["web"]

    world.configure(approvals={"mode": "off"})
    assert "Not run" in await shop.run_without_asking(ben, "db", unsandboxed=True)
    assert shop.unconfined == []


@one_platform
async def test_a_command_too_long_to_show_is_refused(world, shop):
    assert "too long to show" in await shop.run_without_asking(world.admin(), "word " * 4000)
    assert shop.ran == []


@one_platform
async def test_a_command_with_a_variable_is_approved_only_once(world, shop):
    ana = world.admin()
    request = await shop.request(ana, "$target")
    assert list(request.buttons) == ["Once", "Deny"]
    assert "only once" in (await ana.asks("/approve always")).text


@one_platform
async def test_the_allowlist_covers_one_command_and_no_chain(world, shop):
    world.configure(command_allowlist=["recursive delete", "supervisorctl restart *"])
    ana = world.admin()
    await shop.run_without_asking(ana, "web", unsandboxed=True)
    await shop.request(ana, "web; supervisorctl restart db", unsandboxed=True)
    assert shop.unconfined == ["web"]


@one_platform
async def test_the_allowlist_opens_the_gateways_files_only_to_a_glob_that_names_them(world, shop):
    world.configure(command_allowlist=["cat *", f"head {world.home}/config.*"])
    ana = world.admin()
    assert "scripted" in await result_of(ana, "terminal", command=f"head {world.home}/config.yaml", unsandboxed=True)
    world.model.will(call("terminal", command=f"cat {world.home}/.env", unsandboxed=True))
    await ana.says("and the keys")
    await ana.sees("the gateway's own settings", buttons=["Once"])


@one_platform
async def test_a_request_shows_all_of_the_command_with_nothing_hidden(world, shop):
    ana = world.admin()
    world.model.will(call("terminal", command="supervisorctl restart '\u202e```@all' " + "word " * 1500 + "END"))
    await ana.says("go")
    await ana.sees("END", buttons=BUTTONS)
    shown = "".join(each.code for each in ana.room.messages)
    assert "'\\u202e```@all'" in shown and shown.count("word") == 1500 and "END" in shown


@one_platform
async def test_a_write_outside_the_workspace_is_shown_with_its_contents(world):
    ana, file = world.admin(), world.folder / "motd"
    world.model.will(call("write_file", path=str(file), content="Closed today"), say("Written."))
    await ana.says("put up a notice")
    request = await ana.sees(str(file), "Closed today", buttons=BUTTONS)
    assert not file.exists()
    await ana.presses(request, "Once")
    await ana.sees("Written.")
    assert file.read_text() == "Closed today"


@one_platform
@pytest.mark.needs("landlock")
async def test_smart_mode_passes_a_command_for_the_session_but_keeps_it_confined(world, shop):
    world.configure(approvals={"mode": "smart", "deny": ["git push*"]})
    world.model.will(say("APPROVE"), when=lambda request: REVIEWER_PROMPT in request.system)
    ana = world.admin()
    await shop.run_without_asking(ana, "web")
    await shop.run_without_asking(ana, "web")
    assert (shop.ran, shop.unconfined) == (["web", "web"], [])
    await shop.request(ana, "web", unsandboxed=True)
    await shop.request(world.admin("dee"), "web; $unknown")  # the variable could hide a denied command
    (reviewed,) = [each for each in world.model.requests if REVIEWER_PROMPT in each.system]
    assert json.loads(reviewed.last)["run"] == "supervisorctl restart web" and "restart it" not in reviewed.text


@one_platform
@pytest.mark.parametrize("opinion", [say("ESCALATE"), say("I cannot APPROVE this."), fail(400, "no such model")])
async def test_smart_mode_asks_on_doubt_or_error(world, shop, opinion):
    world.configure(approvals={"mode": "smart"})
    world.model.will(opinion, when=lambda request: REVIEWER_PROMPT in request.system)
    await shop.request(world.admin(), "web")
    assert shop.ran == []


@one_platform
@pytest.mark.needs("landlock")
async def test_with_asking_off_the_sandbox_and_the_deny_rules_still_hold(world, shop):
    world.configure(approvals={"mode": False, "deny": ["supervisorctl restart db*"]})
    ana = world.admin()
    await shop.run_without_asking(ana, "web")
    assert "forbids" in await shop.run_without_asking(ana, "web && sh -c 'SUPERVISORCTL RESTART db'")
    assert "deny rules" in await shop.run_without_asking(ana, "web; $unknown db")
    assert "Not run" in await shop.run_without_asking(ana, f"web < {world.home}/.env", unsandboxed=True)
    assert (shop.ran, shop.unconfined) == (["web"], [])
    await shop.run_without_asking(ana, "cache", unsandboxed=True)
    assert shop.unconfined == ["cache"]


@one_platform
@pytest.mark.engines("sqlite")
async def test_the_gateways_deny_rules_hold_for_a_job_and_for_another_profiles_worker(world, shop, kanban):
    world.configure(approvals={"deny": ["supervisorctl restart *"], "cron_mode": "approve"})
    kanban.profile("chef", approvals={"mode": "off"})
    ana = world.admin()
    shop.will_restart("web")
    await ana.asks("/cron create 1d Restart --name nightly")
    await ana.says("/cron run nightly")
    await ana.sees("Result:", "forbids")
    world.model.will(call("terminal", command="supervisorctl restart db"), call("kanban_complete", summary="Tried."))
    await ana.says("/kanban create Restart --assignee chef")
    await ana.sees("Tried.")
    assert await shop.log() == [("blocked", "approvals.deny")] * 2


@one_platform
async def test_yolo_is_for_admins_and_one_session(world, shop):
    ana = world.admin("ana")
    assert "Only" in (await world.member().asks("/yolo")).text
    await ana.asks("/yolo")
    await shop.run_without_asking(ana, "web")
    await shop.request(world.admin("dee"), "web")
    await ana.asks("/yolo")
    await shop.request(ana, "web")
    assert shop.ran == ["web"] and (await shop.log())[0] == ("waived", "yolo")


class SilentSource(Source):
    def finish(self, tx, run, result):
        pass


@one_platform
@pytest.mark.parametrize(
    ("cron_mode", "decision", "ran"),
    [("ask", "withdrawn", []), ("deny", "blocked", []), ("approve", "waived", ["web"])],
)
async def test_a_job_with_no_chat_to_ask_in(world, shop, monkeypatch, cron_mode, decision, ran):
    world.configure(approvals={"cron_mode": cron_mode})
    await world.start()
    services, spec = world.services, RunSpec(SourceKind.JOB, OPERATOR, User("restart it"), attended=False)
    monkeypatch.setattr(services, "source_class", lambda kind: SilentSource)
    shop.will_restart("web")
    await services.db.write(lambda tx: services.get(RunQueue).enqueue(tx, sessions.create(tx, "job", TEAM), spec))
    await until(lambda: world.rows("SELECT state FROM runs") == [("ended",)])
    assert [each for each, _ in await shop.log()] == [decision] and shop.ran == ran


@one_platform
async def test_check_prints_verdicts_and_runs_nothing(world, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(shop.folder)
    world.configure(approvals={"deny": ["supervisorctl restart db"]})
    commands = ["touch made", "supervisorctl restart web", "supervisorctl restart db"]
    file = tmp_path / "commands.jsonl"
    file.write_text("\ufeff" + "\r\n\r\n".join(json.dumps({"command": each, "label": "x"}) for each in commands))
    printed = [
        json.loads(line)
        for line in (await world.cli("approvals", "check", "--file", str(file), "--json")).out.splitlines()
    ]
    assert [(each["command"], each["verdict"]) for each in printed] == list(
        zip(commands, ["run", "ask", "deny"], strict=True)
    )
    assert all(each.keys() == {"command", "verdict", "reason"} for each in printed)
    assert (await world.cli("approvals", "check", "supervisorctl restart web")).out.startswith(
        "ask: It changes a service"
    )
    assert [each.name for each in shop.folder.iterdir()] == ["supervisorctl"]

    file.write_text('{"command": "ls"}\n{"cmd": "ls"}')
    assert "line 2" in (await world.cli("approvals", "check", "--file", str(file))).err
