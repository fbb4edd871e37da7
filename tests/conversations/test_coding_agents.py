"""Cards that an outside coding agent works."""

import time
from pathlib import Path

import psutil
import pytest
import yaml
from aiohttp import web

from core.maintenance.housekeeping import delete_old_agent_sessions
from gateway.config.profiles import find_home
from tests.world.boards import id_in
from tests.world.coding_agents import FORGETS, LOADS, PROGRAM, RESUMES
from tests.world.internet import TOKEN
from tests.world.model import fail, say
from tests.world.rig import until
from tests.world.shortcuts import prompt_for, put, skill

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.engines("sqlite"), pytest.mark.needs("landlock")]
DAEMON = "run('setsid sleep 60 > /dev/null 2>&1 & echo $! > pid')"


async def new_card(person, options=""):
    await person.says(f"/kanban create Fix the login --assignee default {options}")
    return id_in(await person.sees("Fix the login", "t_"))


def workspace(world, card):
    return world.home / "kanban/workspaces" / card


async def daemon_of(world, card, home=None):
    file = (home or world.home) / "kanban/workspaces" / card / "pid"
    return psutil.Process(int(await until(lambda: file.exists() and file.read_text())))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_it_works_a_card_and_its_progress_shows(world, kanban, coder):
    ana = world.admin()
    put(world.home / "skills/tidy/SKILL.md", skill("tidy", body="Sweep the floor."))
    wait = "run('until [ -e go ]; do sleep 0.02; done; echo mended > login.txt')"
    coder.will(f"say('Let me look.'); {wait}; say('The login '); say('works.\\nFILE: login.txt')")
    card = await new_card(ana, "--skill tidy")
    await until(lambda: any("Running" in text and "until [ -e go ]" in text for text in ana.room.texts))
    put(workspace(world, card) / "go", "")
    done = await ana.sees("Done:", "The login works.")
    assert "Let me look" not in done.text and "FILE" not in done.text
    assert "heartbeat" in await kanban.events(card)
    assert await kanban.sql("SELECT filename, size FROM attachments") == [("login.txt", 7)]
    log = (await kanban(f"log {card}")).out
    assert "Let me look." in log and "echo mended" in log
    assert "Fix the login" in coder.prompts[0] and "Sweep the floor." in coder.prompts[0]
    assert "kanban_complete" not in coder.prompts[0] and not world.model.requests
    assert PROGRAM.name not in (await prompt_for(ana)).text  # chat stays with Talaria's own agent


async def test_an_agent_built_on_the_official_library_gets_its_answer(world, coder):
    world.configure(acp_args=[str(PROGRAM.with_name("library_agent.py"))])
    await new_card(ana := world.admin())
    await ana.presses(await ana.sees("Ring the bell", buttons=["Once"]), "Once")
    await ana.sees("Done:", "The answer was yes.")


async def test_it_is_confined_and_its_key_opens_only_model_calls(world, kanban, coder):
    key, env = world.model.config()["api_key"], world.home / ".env"
    looks = f"run('env; cat {env} /proc/*/environ ~/../session.json; touch {world.folder}/outside ~/inside; ls ~')"
    others = "call_model('/audio/transcriptions'), call_model('/../api/generate'), call_model('/models')"
    others += ", call_model(tools=[{'type': 'web_search'}])"
    coder.will(
        f"seen = {looks}; say(str([key in seen, 'inside' in seen, call_model()[:3], {others}]))".replace(
            "key", repr(key[3:])
        )
    )
    world.model.will(say("A thought.", tokens=(1200, 34)))
    card = await new_card(ana := world.admin())
    done = await ana.sees("Done:", "[False, True, '200'")
    assert done.text.count("open only for model calls") == 3 and "would run the tool" in done.text
    assert [request.headers["authorization"] for request in world.model.requests] == [f"Bearer {key}"]
    assert not (world.folder / "outside").exists() and not world.rows("SELECT 1 FROM approvals")
    assert world.rows("SELECT about, model, input, output FROM spending") == [(card, "scripted", 1200, 34)]
    holders = [
        path.name
        for path in world.home.rglob("*")
        if path.is_file() and ".db" not in path.name and key.encode() in path.read_bytes()
    ]
    assert holders == ["config.yaml"] and not world.rows("SELECT 1 FROM entries WHERE instr(body, ?)", key)


async def test_a_provider_gets_the_key_over_https_and_another_host_needs_an_admin(world, coder, internet):
    async def answer(request):
        usage = {"prompt_tokens": 70, "completion_tokens": 5}
        return web.json_response({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage})

    internet.pages["provider/v1/chat/completions"] = answer
    world.set_env(SSL_CERT_FILE=internet.ca_file)
    world.configure(model={"base_url": f"{internet.url('provider')}/v1", "api_key": TOKEN})
    coder.will(f"say(call_model() + call_model(url='{internet.url('other')}/v1/chat/completions'))")
    await new_card(ana := world.admin())
    await ana.presses(await ana.sees("connect to", "other.test", buttons=["Once"]), "Once")
    await ana.sees("Done:", "200 ok")
    assert [(seen.host, TOKEN in seen.headers["Authorization"]) for seen in internet.seen] == [
        ("provider", True),
        ("other", False),
    ]
    assert world.rows("SELECT input, output FROM spending") == [(70, 5)]  # from an answer that is not a stream


async def test_a_local_servers_placeholder_key_does_not_cut_off_answers(world, coder):
    world.configure(model={"api_key": "ollama"})
    world.model.will(say("I run on ollama"))
    coder.will("say(str('I run on ollama' in call_model()))")
    await new_card(ana := world.admin())
    await ana.sees("Done:", "True")


async def test_its_requests_for_permission_are_buttons_that_only_an_admin_can_press(world, coder):
    world.configure(approvals={"deny": ["terraform *"]})
    room = world.group()
    ana, ben = room.admin("ana"), room.member("ben")
    asks = (f"ask('execute', command={command!r})" for command in ("make", "make", "make all", "terraform apply"))
    coder.will(f"say(str([{', '.join(asks)}]))")
    await new_card(ana)
    first = await ana.sees("command: make", buttons=["Once", "Session", "Deny"])
    await ben.presses(first, "Once")
    await ben.sees("Only", "admin can")
    await ana.presses(first, "Deny")
    await ana.sees("Denied by")
    await ana.presses(await ana.sees("command: make", buttons=["Session"]), "Session")
    await ana.sees("Done:", "[False, True, True, False]")


async def test_with_risky_only_what_the_sandbox_does_not_cover_is_asked_about(world, coder):
    world.configure(acp_approvals="risky")
    covered = "ask('execute', command='rm -r src'), ask('edit', paths=['a.py']), ask('read', paths=['/etc/hosts'])"
    coder.will(f"answers = [{covered}, ask('execute', command=['git', 'push', '--force'])]", "say('BLOCKED: Push?')")
    await new_card(ana := world.admin())
    await ana.sees("git push --force", buttons=["Deny"])
    await ana.says("/deny Open a pull request")
    await ana.sees("Blocked:", "Push?")
    assert world.rows("SELECT subject FROM approvals") == [("git push --force",)]
    assert "Open a pull request" in coder.prompts[1]


@pytest.mark.servers
@pytest.mark.engines("postgres")
async def test_on_another_machine_its_request_is_answered_and_stop_reaches_it(world, kanban, coder):
    environ = kanban.machine("far", {"coder": ""})
    put(Path(environ["TALARIA_HOME"], "profiles/coder/config.yaml"), yaml.safe_dump(coder.profile_settings))
    coder.will("say(str(ask('other', 'Ring the bell')))", f"{DAEMON}; hang()")
    kanban.dispatcher(environ)
    ana = world.admin()
    await kanban.until("SELECT 1 FROM dispatchers")
    await ana.says("/kanban create Ring --assignee coder")
    await ana.presses(await ana.sees("Ring the bell", buttons=["Once"]), "Once")
    card = id_in(await ana.sees("Done:", "True"))

    await ana.says(f"/kanban reopen {card} Again")
    daemon = await daemon_of(world, card, Path(environ["TALARIA_HOME"]))
    await ana.says("/stop")
    await ana.sees("Stopped.")
    await until(lambda: has_ended(daemon))
    assert await kanban.status(card) == "blocked"


async def test_an_admin_is_asked_before_it_starts_with_other_folders_than_its_cards_own(world, coder, monkeypatch):
    project, shared, room = world.folder / "project", world.folder / "shared", world.group()
    ana = room.admin("ana")
    put(project / "draft", "text")
    shared.mkdir()
    world.configure(rooms={f"telegram:{room.chat}": {"folders": [str(shared)]}})
    coder.will("run('rm draft'); say('Tidied.')")

    await new_card(ana, f"--max-retries 1 --workspace dir:{project}")
    await ana.presses(await ana.sees("acp__start", f"folders: {project} {shared}", buttons=["Deny"]), "Deny")
    failure = await ana.sees("Gave up")
    assert not coder.wire
    await ana.presses(failure, "Retry")
    await ana.presses(await ana.sees("acp__start", buttons=["Once"]), "Once")
    await ana.sees("Done:", "Tidied.")

    assert not (project / "draft").exists()
    monkeypatch.chdir(project)
    await world.cli("rollback", "1")
    assert (project / "draft").read_text() == "text"


@pytest.mark.parametrize(("capabilities", "method"), [(RESUMES, "session/resume"), (LOADS, "session/load")])
async def test_a_reply_and_a_restart_continue_its_session(world, coder, capabilities, method):
    coder.will("say('**BLOCKED:** Which login?')", f"{DAEMON}; hang()", "say('Fixed.')", capabilities=capabilities)
    card = await new_card(ana := world.admin())
    await ana.says("The staff's one", reply_to=await ana.sees("Blocked:", "Which login?"))
    daemon = await daemon_of(world, card)
    await world.crash_and_restart()
    assert "earlier turn" not in (await ana.sees("Done:", "Fixed.")).text
    assert [each for each in coder.methods if each not in ("initialize", "session/prompt")] == [
        "session/new",
        method,
        method,
    ]
    assert "The staff's one" in coder.prompts[1] and "check before you repeat" in coder.prompts[2]
    assert has_ended(daemon)


@pytest.mark.parametrize("script", [{"capabilities": FORGETS}, {"session_resume": "error(-32002, 'No such session')"}])
async def test_the_chat_is_told_when_it_cannot_continue(world, coder, script):
    coder.will("ask('other', 'Ring the bell')", "say('Fixed.')", **script)
    await new_card(ana := world.admin())
    request = await ana.sees("Ring the bell", buttons=["Once"])
    await world.crash_and_restart()
    await ana.sees("cannot continue its earlier session")
    await ana.sees("Done:", "Fixed.")
    await until(lambda: not request.buttons)
    assert "Check what it has done" in coder.prompts[1]


async def test_stop_ends_all_its_processes_until_the_card_is_unblocked(world, kanban, coder):
    room = world.group()
    ana = room.admin("ana")
    coder.will(f"{DAEMON}; hang()", "hang()", "say('Fixed.')")
    card = await new_card(ana)
    daemon = await daemon_of(world, card)
    for other in (room.member("ben"), ana.in_private()):
        await other.says("/stop")
        await other.sees("Nothing is running.")
    await ana.says("/stop")
    await ana.sees("Stopped.")
    await until(lambda: has_ended(daemon))
    assert await kanban.status(card) == "blocked"
    await kanban(f"unblock {card}")
    await until(lambda: [path.read_text() for path in world.home.glob("coding-agents/*/*/home/prompts")] == ["2"])
    await ana.says("/stop")
    await ana.sees("Stopped.")
    assert await kanban.status(card) == "blocked"  # a second stop is not a loop, which would send it to triage
    await kanban(f"unblock {card}")
    await ana.sees("Done:", "Fixed.")


async def test_cancel_ends_all_its_processes_and_deleting_the_card_its_state(world, kanban, coder):
    coder.will(f"{DAEMON}; hang()")
    card = await new_card(world.admin())
    daemon = await daemon_of(world, card)
    await kanban(f"cancel {card}")
    await until(lambda: has_ended(daemon))
    assert coder.prompts
    (home,) = world.home.glob("coding-agents/*/*/home")
    put(home / "go/module/file", "")
    (home / "go/module").chmod(0o555)  # as in Go's module cache
    await kanban(f"archive --rm {card}")
    assert not list(world.home.glob("coding-agents/*/*"))


def spends(amount):
    return f"update('usage_update', used=1, size=9, cost={{'amount': {amount}, 'currency': 'USD'}})"


@pytest.mark.parametrize(
    ("settings", "turn", "cause"),
    [
        (
            {},
            "subprocess.Popen(['sleep', '60']); sys.exit('Out of cheese')",
            "code 1 before it had finished. Out of cheese",
        ),
        ({}, "print('Welcome!', flush=True); hang()", "does not follow the Agent Client Protocol (Welcome!)"),
        ({}, "print('x' * 17_000_000, flush=True); hang()", "a line of over 16000000 bytes"),
        ({}, "error(-32000, 'Authentication required')", "wants a sign-in"),
        ({}, "error(-32603, 'Disk on fire')", "failed: Disk on fire"),
        ({}, "say('I will not.'); stop('refusal')", "'refusal' I will not."),
        ({}, "request('fs/read_text_file', path='/a')['error']", "ended without completing or blocking"),
        ({"acp_command": "no-such-agent"}, "", "no-such-agent was not found"),
        ({"acp_env": {"KEY": "scripted-model-key"}}, "", "holds a secret"),
        ({"terminal": {"sandbox": "off"}}, "", "runs only in the sandbox"),
        ({"agent": {"gateway_timeout": 0.5}}, "hang()", "Nothing happened for 0.5 s"),
        ({"acp_timeout": 0.5}, "while True: say('.'); time.sleep(0.01)", "all that acp_timeout allows"),
        ({"agent": {"max_turns": 3}}, "while True: run('true')", "used all its 3 steps"),
        ({"agent": {"max_turns": 3}}, "while True: call_model()", "used all its 3 steps"),
        ({}, "for number in range(99): say('Hello', messageId=str(number))", "over 20 messages"),
        ({"budgets": {"unattended": {"tokens": 100}}}, "while True: call_model()", "budgets.unattended"),
        ({"budgets": {"per_run": {"dollars": 1}}}, f"{spends(0.4)}; {spends(1.2)}; hang()", "$1.20 of $1.00"),
    ],
)
async def test_a_failure_is_reported_with_its_cause(world, kanban, coder, settings, turn, cause, monkeypatch):
    monkeypatch.setattr("core.acp.progress.MAX_STORED", 20)
    world.configure(**settings)
    coder.will(turn)
    card = await kanban.create("Fix --assignee default --max-retries 1")
    kanban.dispatcher()
    await kanban.reaches(card, "blocked")
    assert cause in (await kanban.sql("SELECT reason FROM cards"))[0][0]
    assert len(world.model.requests) <= 3


async def test_a_session_id_that_cannot_be_stored_is_reported(world, kanban, coder):
    coder.will("", session_new=r"raise End({'result': {'sessionId': 'a\ud83d'}})")
    card = await kanban.create("Fix --assignee default --max-retries 1")
    kanban.dispatcher()
    await kanban.reaches(card, "blocked")
    assert r"Protocol (sessionId: 'a\ud83d')" in (await kanban.sql("SELECT reason FROM cards"))[0][0]


async def test_the_cards_time_limit_applies(world, kanban, coder):
    coder.will(f"{DAEMON}; hang()")
    card = await kanban.create("Fix --assignee default --max-retries 1 --max-runtime 1")
    kanban.dispatcher()
    await kanban.reaches(card, "blocked")
    assert "ran past its limit" in (await kanban.sql("SELECT reason FROM cards"))[0][0]
    await until(
        lambda: not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(workspace(world, card))]
    )


@pytest.mark.parametrize(
    ("replies", "turn", "outcome"),
    [
        ([fail(400)], "say(call_model())", "gave_up"),
        ([fail(503)] * 5, "while True: call_model()", "rate_limited"),
        ([fail(503), say("Fixed.")], "call_model(); call_model(); say('Done.')", "completed"),
        ([say("Fixed."), fail(404)], "call_model(); call_model(); say('Fixed.')", "completed"),  # a side task failed
    ],
)
async def test_a_providers_error_is_never_the_cards_summary(world, kanban, coder, replies, turn, outcome):
    world.model.will(*replies)
    coder.will(turn)
    await kanban.create("Fix --assignee default --max-retries 1")
    kanban.dispatcher()
    assert await kanban.until("SELECT outcome FROM attempts WHERE ended_at > 0") == [(outcome,)]


async def test_reported_usage_is_counted_once(world, kanban, coder):
    def totals(tokens, dollars):
        return (
            spends(dollars)[:-1] + f", cumulativeUsage={{'totalTokens': {tokens}, 'outputTokens': 10}}); say('Done.')"
        )

    coder.will(totals(110, 0.25), totals(310, 0.75), f"call_model(); {totals(9000, 9)}")
    world.model.will(say("A thought.", tokens=(7, 1)))
    card = await kanban.create("Fix --assignee default")
    kanban.dispatcher()
    for _ in range(2):
        await kanban.reaches(card, "done")
        await kanban(f"reopen {card} More")
    await kanban.reaches(card, "done")
    assert world.rows("SELECT input, output, dollars FROM spending ORDER BY id") == [
        (100, 10, 0.25),
        (200, 0, 0.5),
        (7, 1, None),
    ]

    for days, is_kept in ((29, True), (31, False)):
        delete_old_agent_sessions(find_home(world.environ), now=time.time() + days * 86400)
        assert bool(coder.wire) == is_kept


async def test_a_turns_own_count_is_used_where_there_is_no_running_total(world, kanban, coder):
    coder.will("say('Done.'); stop('end_turn', usage={'totalTokens': 60, 'inputTokens': 20, 'outputTokens': 10})")
    coder.check_messages = lambda: None  # the protocol has dropped this field, which agents still send
    card = await kanban.create("Fix --assignee default")
    kanban.dispatcher()
    await kanban.reaches(card, "done")
    assert world.rows("SELECT provider, input, output FROM spending") == [("acp", 50, 10)]


async def test_a_verifier_passes_only_with_its_verdict_and_a_refused_ending_is_explained(world, kanban, coder):
    verdict = "say('VERDICT: PASS' if 'Look again' in prompt else 'It is broken.')"
    coder.will(
        f"if 'This card is a check' in prompt: {verdict}\nelse: say('FILE: missing')",
        f"if 'a check' in prompt: {verdict}\nelse: say('Done.')",
    )
    swarm = await kanban.json("swarm Login --worker default:UI --verifier default --synthesizer nobody")
    kanban.dispatcher()
    await kanban.reaches(swarm["verifier_id"], "blocked")
    await kanban(f"unblock {swarm['verifier_id']} --reason 'Look again'")
    await kanban.reaches(swarm["verifier_id"], "done")
    assert any("did not end the card" in prompt and "missing" in prompt for prompt in coder.prompts)


async def test_a_members_card_needs_the_terminal_toolset(world, kanban, coder):
    card = await new_card(ben := world.member(), "--max-retries 1")
    failure = await ben.sees("Gave up", "has no shell")
    assert not coder.wire
    world.configure(roles={"member": {"toolsets": ["terminal"]}})
    await ben.presses(failure, "Retry")
    await ben.sees("Done:", card)


async def test_doctor_and_config_check_know_the_agent(world, kanban, coder):
    kanban.profile("coder", acp_command="no-such-agent")
    kanban.profile("writer", acp_args=["acp"])
    report = (await world.cli("doctor")).out
    assert "works the cards of default" in report and "coder: The coding agent no-such-agent was not found" in report
    assert "acp_" not in (await world.cli("config", "check")).out
    assert "no-such-agent was not found" in (await world.cli("-p", "coder", "config", "check")).out
    assert "acp_args has no effect" in (await world.cli("-p", "writer", "config", "check")).out
