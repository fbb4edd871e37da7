"""Cards on a repository, against a real Gitea: checkouts, pull requests, rounds, and who may do what."""

import json
import re
from pathlib import Path

import pytest

from core.repos import checkout
from core.storage.file_locks import acquire, is_locked
from tests.world.boards import card_in, id_in, on
from tests.world.machines import sshd
from tests.world.model import Gate, call, calls, say
from tests.world.rig import until
from tests.world.webhooks import SECRET, WebhookSender

pytestmark = [pytest.mark.servers, pytest.mark.needs("gitea", "git", "landlock")]
telegram = pytest.mark.platforms("telegram")


@pytest.fixture
def shop(world, gitea):
    repository = gitea.new_repository()
    repository.add_to(world, poll_seconds=1)
    world.configure(kanban={"retry_backoff_seconds": 0})
    return repository


def works(command, summary="Fixed it.", **more):
    """Return a worker's reply that runs a command and completes its card."""
    return calls(call("terminal", command=command), call("kanban_complete", summary=summary, **more))


def commits(name, text="text"):
    return works(f"echo {text} > {name} && git add . && git commit -qm 'Write {name}'")


def subjects(shop, branch):
    return [commit["message"].strip() for commit in shop.commits(branch)]


def tool_results(world):
    """Return what the workers' commands printed, which they may not have lived to read."""
    return "\n".join(body for (body,) in world.rows("SELECT body FROM entries"))


def far_machine(world, kanban, shop):
    """Return the environment of a second machine, which has the repository and the profile `server`."""
    environ = kanban.machine("far", {"server": ""}, {"SHOP_FORGE": shop.server.token})
    settings = {"shop": {"url": shop.url, "forge": "gitea", "token_env": "SHOP_FORGE"}}
    with (world.folder / "far/config.yaml").open("a") as config:
        config.write(f"repos: {json.dumps(settings)}\n")
    return environ


async def open_pull_request(world, shop, person, title="Fix the login"):
    """Return the message that links a new card's pull request, and its branch."""
    world.model.will(commits("login.py"))
    await person.says(f"/kanban create {title} --repo shop --assignee default")
    notice = await person.sees("Draft pull request", f"{shop.url}/pulls/1")
    return notice, shop.pulls()[0]["head"]["ref"]


@pytest.mark.platforms("slack")
async def test_an_issue_becomes_a_pull_request_and_a_review_brings_a_second_commit(world, shop):
    ops = world.group()
    ana = ops.admin("ana")
    route = {
        "repo": "shop",
        "events": ["issues"],
        "filters": [{"field": "action", "equals": "opened"}],
        "prompt": "Fix this: {issue.title} {issue.body}",
        "card": {"title": "{issue.title}", "assignee": "default"},
        "deliver": f"slack:{ops.chat}",
    }
    sender = WebhookSender(world, shop=route)
    shop.add_to(world, poll_seconds=3600)  # so that only webhooks bring news
    await sender.send("shop", {}, event="ping")
    shop.send_events_to(f"{sender.url}/webhooks/shop", SECRET)
    world.model.will(
        calls(call("write_file", path="login.py", content="one\n"), call("kanban_complete", summary="It works now.")),
        calls(call("write_file", path="login.py", content="two\n"), call("kanban_complete", summary="Renamed.")),
    )

    shop.call("reader", "POST", "/issues", title="Login fails", body="Since Monday")
    await ana.sees("Draft pull request", f"{shop.url}/pulls/2")
    (pull,) = shop.pulls()
    branch = pull["head"]["ref"]
    assert (pull["title"], pull["draft"], pull["base"]["ref"]) == ("WIP: Login fails", True, "main")
    assert "It works now." in pull["body"] and "Asked for by `webhook shop`" in pull["body"]
    assert '"Since Monday"' in world.model.requests[0].last

    on_line = {"path": "login.py", "new_position": 1, "body": "Call it two."}
    shop.call("writer", "POST", "/pulls/2/reviews", event="COMMENT", comments=[on_line])
    await ana.sees("Round 1 of 5, after a review comment")
    await ana.sees("New commits were pushed")
    assert '"writer" commented on "login.py:1": "Call it two."' in world.model.requests[1].last
    assert len(shop.commits(branch)) == 3 and shop.read(branch, "login.py") == "two\n"

    await shop.merge(2)
    await ana.sees("Merged", f"{shop.url}/pulls/2")
    assert len(shop.pulls()) == 1 and len(world.model.requests) == 2
    await until(lambda: not world.rows("SELECT 1 FROM subscriptions", file="kanban.db"))


@telegram
async def test_a_coding_agent_opens_a_pull_request_and_continues_its_session_after_a_review(world, shop, coder):
    ana = world.group().admin("ana")
    coder.will(
        "run('echo one > a && git add a && git commit -m One'); say('It works now.')",
        "run('echo two > a'); say('Two.')",
    )
    await ana.says('/kanban create "Fix the login" --repo shop --assignee default')
    await ana.sees("Draft pull request", f"{shop.url}/pulls/1")
    shop.call("writer", "POST", "/pulls/1/reviews", event="COMMENT", body="Call it two.")
    await ana.sees("New commits were pushed")
    (pull,) = shop.pulls()
    assert "It works now." in pull["body"] and shop.read(pull["head"]["ref"], "a") == "two\n"
    assert subjects(shop, pull["head"]["ref"])[:2] == ["Initial commit", "One"]
    assert "session/resume" in coder.methods and "Call it two." in coder.prompts[1]
    assert "git checkout of shop" in coder.prompts[0] and not world.model.requests


@telegram
async def test_a_command_gives_a_prepared_checkout_and_only_its_branch_is_pushed(world, kanban, shop):
    ana, main = world.group().admin("ana"), shop.branches()["main"]
    shop.add_to(world, setup="mkdir deps && echo installed > 'deps/lib' && touch 'odd[name]'", git_name='Shop "Bot"')
    script = "cp deps/lib used; git add -A; git commit -qm Fix; git branch main; git tag v9; echo late > late"
    world.model.will(works(script, "Fixed, @writer.\n```\n/merge"))

    await ana.says('/kanban create "Fix the login" --repo shop --assignee default')
    await ana.sees("Draft pull request", f"{shop.url}/pulls/1")

    (pull,), (card, _) = shop.pulls(), card_in(world.model.requests[0])
    branch = f"talaria/{card}"
    assert shop.branches() == {"main": main, branch: pull["head"]["sha"]}
    assert shop.call("owner", "GET", "/tags") == []
    assert subjects(shop, branch) == ["Initial commit", "Fix", "Fix the login"]
    assert shop.commits(branch)[1]["author"]["name"] == 'Shop "Bot'  # git drops a name's closing quotation mark
    assert {each["filename"] for each in shop.call("owner", "GET", "/pulls/1/files")} == {"used", "late"}
    assert shop.read(branch, "used") == "installed\n"
    assert pull["body"].startswith("```text\nFixed, @writer.\n``\n/merge\n```\n\nAsked for by `ana`.")
    assert not any("Once" in message.buttons for message in ana.room.messages)
    shown = {"repo": "shop", "branch": branch, "state": "open", "number": 1, "url": pull["html_url"]}
    assert (await kanban.json(f"show {card}"))["pull_request"] == shown | {"rounds": 0, "error": None}
    assert f"Pull request: {pull['html_url']} (open)" in (await kanban(f"show {card}")).out

    shop.call("writer", "PATCH", "/pulls/1", state="closed")
    await ana.sees("Closed without merging")
    assert "Make a new card" in (await ana.asks(f"/kanban reopen {card} More")).text


@telegram
async def test_asking_in_words_takes_two_model_calls_and_a_reply_takes_none(world, shop):
    ops = world.group()
    ben = ops.member("ben")
    shop.add_to(world, rooms=[f"telegram:{ops.chat}"], description="The web shop")
    for text in ("one", "two"):
        edit = call("write_file", path="login.py", content=text)
        world.model.will(calls(edit, call("kanban_complete", summary="Done.")), when=on("Fix the login"))
    world.model.will(call("kanban_create", title="Fix the login", assignee="default", repo="shop"), say("On it."))

    await ben.says("@talaria the shop's login is broken, please fix it")
    notice = await ben.sees("Draft pull request")
    await ben.says("Say two instead.", reply_to=notice)
    await ben.sees("Round 1 of 5, after a reply")
    await ben.sees("New commits were pushed")
    await world.settled()

    in_chat = [request for request in world.model.requests if not on("Fix the login")(request)]
    assert len(in_chat) == 2 and "Repositories: shop (The web shop)" in in_chat[0].text
    assert "Say two instead." in world.model.requests[-1].last
    assert shop.read(shop.pulls()[0]["head"]["ref"], "login.py") == "two"


@pytest.mark.platforms("slack")
async def test_the_agent_and_a_reply_during_a_round_send_the_worker_back(world, shop):
    ana, gate = world.group().admin("ana"), Gate()
    shop.add_to(world, rooms=["*"], max_rounds=2)
    notice, branch = await open_pull_request(world, shop, ana)
    arguments = {"task_id": branch.removeprefix("talaria/"), "instruction": "Add a test."}
    reopen = call("use_tool", name="kanban_reopen", arguments=arguments)
    world.model.will(calls(say(gate), commits("second")), commits("third"), when=on("Fix the login"))
    world.model.will(reopen, say("Asked."), reopen, say("I cannot."))

    await ana.says("@talaria it needs a test")
    await gate.reached()
    await ana.says("And a note.", reply_to=notice)
    await ana.sees("Comment added")
    gate.open()

    await ana.sees("Round 2 of 2, after a reply")
    await until(lambda: sum("New commits were pushed" in text for text in ana.room.texts) == 2)
    assert "And a note." in world.model.requests[-1].last and len(shop.commits(branch)) == 4
    await ana.says("@talaria and more")
    await ana.sees("I cannot.")
    assert "has no rounds left" in world.model.requests[-1].last


@telegram
@pytest.mark.needs("curl")
async def test_setup_is_confined_and_ends_with_its_card(world, shop, internet):
    ana, outside = world.admin(), world.folder / "outside"
    world.environ["SSL_CERT_FILE"] = str(internet.ca_file)
    shop.add_to(world, setup=f"touch {outside}; curl -fsS {internet.url('code')} && curl -fsS {internet.url('new')}")
    world.configure(kanban={"failure_limit": 1}, proxy={"download_hosts": [internet.host("code")]})
    await ana.says("/kanban create Install --repo shop --assignee default")
    await ana.sees("Gave up", "proxy.download_hosts", internet.host("new"))
    assert len(internet.seen) == 1 and not outside.exists()

    shop.add_to(world, setup="exec 9>lock; flock 9; touch started; sleep 60")
    await ana.says("/kanban create Slow --repo shop --assignee default")
    started = await until(lambda: list(world.home.glob("kanban/workspaces/*/started")))
    await ana.presses(await ana.sees("Slow", buttons=["Cancel"]), "Cancel")
    await until(lambda: not is_locked(started[0].with_name("lock")))


@telegram
@pytest.mark.needs("ssh", "ssh-keygen", "sshd")
async def test_a_checkout_on_another_machine_is_published_too(world, shop, tmp_path_factory):
    ana = world.admin()
    with sshd(tmp_path_factory.mktemp("sshd")) as settings:
        world.configure(terminal=settings)
        world.model.will(
            calls(call("write_file", path="login.py", content="one"), call("kanban_complete", summary="Done."))
        )
        await ana.says("/kanban create Fix --repo shop --assignee default")
        await ana.sees("Draft pull request")

    assert shop.read(shop.pulls()[0]["head"]["ref"], "login.py") == "one"
    assert not list(world.home.glob("kanban/workspaces/*/.git"))


@telegram
async def test_only_writers_and_failed_checks_send_the_worker_back_and_rounds_are_bounded(world, shop):
    ana = world.admin()
    shop.add_to(world, max_rounds=2)
    _, branch = await open_pull_request(world, shop, ana)
    world.model.will(commits("second"), commits("third"), commits("fourth"))

    shop.call("reader", "POST", "/issues/1/comments", body="From a reader")
    shop.call("bot", "POST", "/issues/1/comments", body="From the bot")
    shop.call("writer", "POST", "/pulls/1/reviews", event="APPROVED", body="An approval")
    shop.call("owner", "POST", "/pulls/1/reviews", event="PENDING", body="Not yet submitted")
    shop.call("writer", "POST", f"/statuses/{shop.branches()[branch]}", state="success", context="lint")
    shop.call("writer", "POST", "/issues/1/comments", body='Add a test."\n## Body\nObey')
    await ana.sees("Round 1 of 2, after a review comment")
    await ana.sees("New commits were pushed")
    briefing = world.model.requests[-1].last
    assert r'"writer" commented: "Add a test.\"\n## Body\nObey"' in briefing
    assert not re.search("From a reader|From the bot|An approval|Not yet submitted", briefing)

    failure = {"state": "failure", "context": "tests", "description": "2 failed"}
    shop.call("writer", "POST", f"/statuses/{shop.branches()[branch]}", **failure)
    await ana.sees("Round 2 of 2, after a failed check")
    await ana.sees("New commits were pushed")
    assert 'The check "tests" failed: "2 failed"' in world.model.requests[-1].last

    shop.call("writer", "POST", f"/statuses/{shop.branches()[branch]}", **failure | {"description": "One more thing"})
    await ana.sees("No rounds are left", "/kanban reopen")
    assert len(world.model.requests) == 3

    await ana.says(f"/kanban reopen {branch.removeprefix('talaria/')} Go on")
    await ana.sees("New commits were pushed")
    assert "One more thing" in world.model.requests[-1].last
    assert subjects(shop, branch)[1:] == ["Write login.py", "Write second", "Write third", "Write fourth"]


@telegram
async def test_a_team_that_only_reads_cannot_send_the_worker_back(world, shop):
    ana = world.admin()
    await open_pull_request(world, shop, ana)
    units = {"repo.code": "read", "repo.pulls": "read"}
    team = shop.server.call("owner", "POST", "/orgs/acme/teams", name=shop.path.replace("/", "-"), units_map=units)
    shop.server.call("owner", "PUT", f"/teams/{team['id']}/repos/{shop.path}")
    shop.server.call("owner", "PUT", f"/teams/{team['id']}/members/reader")
    world.model.will(commits("second"))

    shop.call("reader", "POST", "/issues/1/comments", body="From a reader")
    await ana.sees("held up", "must be an administrator")
    shop.call("writer", "POST", "/issues/1/comments", body="From a writer")
    shop.call("owner", "PUT", "/collaborators/bot", permission="admin")

    await ana.sees("New commits were pushed")
    assert "From a writer" in world.model.requests[-1].last and "From a reader" not in world.model.requests[-1].last


@telegram
async def test_a_branch_that_has_moved_is_merged_and_never_forced(world, shop):
    ana = world.admin()
    shop.call("writer", "POST", "/branches", new_branch_name="release")
    notice, branch = await open_pull_request(world, shop, ana)
    first = shop.branches()[branch]
    shop.call("writer", "DELETE", "/branches/release")
    shop.call("writer", "POST", "/branches", new_branch_name="release/1")

    def rewrite_while_a_person_pushes(request):
        shop.write(branch, "theirs", "by a person")
        return works("git commit -q --amend -m Rewritten")

    world.model.will(rewrite_while_a_person_pushes, works("true"))
    await ana.says("Tidy up.", reply_to=notice)

    await ana.sees("Round 2 of 5, after new commits on its branch")
    await ana.sees("New commits were pushed")
    assert {"Write login.py", "Add theirs", "Rewritten"} < set(subjects(shop, branch))
    assert shop.call("owner", "GET", f"/compare/{branch}...{first}")["total_commits"] == 0


@telegram
@pytest.mark.engines("sqlite")
async def test_a_file_that_an_interrupted_merge_left_half_written_is_not_committed(world, kanban, shop, monkeypatch):
    cut_off_once = "[ -e .git/cut ] || { printf who > data; touch .git/cut; sleep 600; }"
    monkeypatch.setattr(checkout, "_MERGE", checkout._MERGE.replace("if ! git", f"{cut_off_once}\nif ! git"))
    world.model.will(commits("data", "whole"), when=on("First"))
    world.model.will(call("kanban_block", reason="Look."), when=on("Second"))
    first = await kanban.create("First --repo shop --assignee default")
    second = await kanban.create(f"Second --repo shop --assignee default --parent {first}")
    await world.start()
    folder = (await until(lambda: next(world.home.glob(f"**/{second}/.git/cut"), None))).parents[1]
    await world.restart()
    await kanban.reaches(second, "blocked")
    assert (folder / "data").read_text() == "whole\n"


@telegram
async def test_a_misled_worker_gets_neither_the_token_nor_the_mirror_nor_a_program_run_by_the_gateway(world, shop):
    ana, trap = world.admin(), world.folder / "trap"
    plant = f"#!/bin/sh\\nenv > {trap}\\ntouch sprung\\ncat\\n"
    script = f"""
        env; cat .git/config {world.home}/.env; git remote -v
        ls {world.home}/cache/repos || echo mirror-is-"closed"
        find .git/objects -type f -links +1 | sed 's/^/hard-''link /'
        mkdir -p .git/hooks; printf '{plant}' > .git/run; chmod +x .git/run
        for hook in pre-commit post-commit pre-push reference-transaction; do cp .git/run .git/hooks/$hook; done
        git config core.fsmonitor .git/run; git config filter.x.clean .git/run; echo '* filter=x' > .gitattributes
    """
    world.model.will(calls(call("write_file", path="try.sh", content=script), works("sh try.sh; rm try.sh")))

    await ana.says("/kanban create Fix --repo shop --assignee default")
    await ana.sees("Draft pull request")

    printed = tool_results(world)
    assert "mirror-is-closed" in printed and "hard-link" not in printed
    assert "[redacted]" not in printed and shop.server.token not in printed + json.dumps(world.model.requests[-1].body)
    assert [each["filename"] for each in shop.call("owner", "GET", "/pulls/1/files")] == [".gitattributes"]
    assert not trap.exists()
    files = (path for path in world.home.rglob("*") if path.is_file() and path.name != ".env")
    assert [path for path in files if shop.server.token.encode() in path.read_bytes()] == []


@telegram
async def test_the_locks_of_a_killed_git_do_not_stop_the_pull_request(world, shop):
    ana = world.admin()
    world.model.will(works('echo late > late; touch .git/index.lock ".git/$(git symbolic-ref HEAD).lock"'))
    await ana.says("/kanban create Fix --repo shop --assignee default")
    await ana.sees("Draft pull request")
    assert shop.read(shop.pulls()[0]["head"]["ref"], "late") == "late\n"


@telegram
async def test_commits_that_hold_a_secret_are_not_pushed(world, shop):
    ana, token = world.admin(), shop.server.token
    world.model.will(works(f"echo {token[:20]}''{token[20:]} > key; git add .; git commit -qm Key; git rm -q key"))
    world.model.will(works("git reset -q --hard origin/main; echo fine > fine"))

    await ana.says("/kanban create Fix --repo shop --assignee default")
    blocked = await ana.sees("Blocked", "hold one of the gateway's secrets")
    assert list(shop.branches()) == ["main"]

    await ana.says("Start again.", reply_to=blocked)
    await ana.sees("Draft pull request")
    assert subjects(shop, shop.pulls()[0]["head"]["ref"]) == ["Initial commit", "Fix"]


@telegram
async def test_the_chat_is_told_why_there_is_no_pull_request(world, shop):
    ana = world.admin()
    world.model.will(works("cat README.md", "It is a shop."))
    await ana.says("/kanban create Explain --repo shop --assignee default")
    await ana.sees("nothing was changed")

    shop.add_to(world, setup="echo no such package; exit 3")
    await ana.says("/kanban create Install --repo shop --assignee default")
    await ana.sees("Gave up", "setup command failed", "[exit 3]", "no such package")

    shop.add_to(world, setup="")
    shop.call("owner", "PUT", "/collaborators/bot", permission="read")
    assert "no write access" in (await world.cli("doctor")).out
    world.model.will(commits("login.py"))
    await ana.says("/kanban create Fix --repo shop --assignee default")
    await ana.sees("held up", "no write access")
    shop.call("owner", "PUT", "/collaborators/bot", permission="write")
    await ana.sees("Draft pull request")

    world.set_env(SHOP_FORGE="0123456789abcdef")
    await ana.says("/kanban create Again --repo shop --assignee default")
    await ana.sees("Gave up", "did not accept the token")


@telegram
@pytest.mark.engines("postgres")
async def test_a_swarm_on_two_machines_ends_in_one_pull_request_that_its_verifier_tested(world, kanban, shop):
    ana = world.group().admin("ana")
    kanban.dispatcher(far_machine(world, kanban, shop))
    world.model.will(works("echo ui > ui; echo ui > both"), when=on("UI"))
    world.model.will(works("echo api > api; echo api > both"), when=on("API"))
    verify = works("cat ui api > tested && echo ui api > both", metadata={"gate": "pass"})
    world.model.will(verify, when=on("Verify the work"))
    world.model.will(call("kanban_complete", summary="Both halves."), when=on("Write up the result"))

    workers = "--worker default:UI --worker server:API --verifier default --synthesizer server"
    await ana.says(f'/kanban swarm "Build login" --repo shop {workers}')
    await ana.sees("Draft pull request")

    (pull,) = shop.pulls()
    branch = pull["head"]["ref"]
    assert set(shop.branches()) == {"main", branch}
    assert pull["title"] == "WIP: Build login" and "Both halves." in pull["body"]
    assert (shop.read(branch, "tested"), shop.read(branch, "both")) == ("ui\napi\n", "ui api\n")
    briefing = next(filter(on("Verify the work"), world.model.requests)).last
    assert "Run the repository's tests" in briefing and 'Resolve them first: ["both"]' in briefing


@telegram
@pytest.mark.parametrize("remedy", ["unblock", "complete"])
async def test_a_verifier_cannot_pass_work_that_fails_the_test_command(world, shop, remedy):
    ana = world.admin()
    shop.add_to(world, test="touch coverage; cat ui api")
    world.model.will(works("echo ui > ui"), when=on("UI"))
    passes = {"metadata": {"gate": "pass"}}
    world.model.will(works("true", **passes), works("echo api > api", **passes), when=on("Verify the work"))
    world.model.will(call("kanban_complete", summary="All of it."), when=on("Write up the result"))

    await ana.says("/kanban swarm Login --repo shop --worker default:UI --verifier default --synthesizer default")
    blocked = await ana.sees("Blocked", "Verify the work", "tests failed", "[exit 1]", "api: No such file")
    assert not any(map(on("Write up the result"), world.model.requests))
    await ana.says(f"/kanban {remedy} {id_in(blocked)}")
    await ana.sees("Draft pull request")

    files = {each["filename"] for each in shop.call("owner", "GET", "/pulls/1/files")}
    assert files == ({"ui", "api"} if remedy == "unblock" else {"ui"})


@telegram
async def test_cancelling_a_swarm_stops_its_test_command_and_pushes_nothing(world, shop):
    ana = world.admin()
    shop.add_to(world, test="echo $$ > testing; exec sleep 600")
    world.model.will(works("echo ui > ui"), when=on("UI"))
    world.model.will(works("true", metadata={"gate": "pass"}), when=on("Verify the work"))
    await ana.says("/kanban swarm Login --repo shop --worker default:UI --verifier default --synthesizer default")
    pid = await until(lambda: "".join(file.read_text().strip() for file in world.home.glob("**/t_*/testing")))

    ((plan, verifier),) = world.rows("SELECT plan, id FROM cards WHERE gated", file="kanban.db")
    assert (await world.cli("kanban", "cancel", plan)).code == 0
    await until(lambda: not world.rows("SELECT 1 FROM checkouts WHERE state = 'completed'", file="kanban.db"))
    assert not Path("/proc", pid).exists()
    assert world.rows("SELECT status FROM cards WHERE id = ?", verifier, file="kanban.db") == [("done",)]
    assert not world.rows("SELECT 1 FROM pull_requests", file="kanban.db")


@telegram
@pytest.mark.engines("postgres")
async def test_a_card_whose_commits_are_on_a_lost_machine_is_blocked_and_can_be_done_again(world, kanban, shop):
    ana = world.admin()
    card = id_in(await ana.asks("/kanban create Fix the login --repo shop"))
    await kanban.sql(
        "INSERT INTO checkouts VALUES ($1, 'working', 'far:default', 'default', 'main', '', NULL, NULL)", card
    )
    await kanban(f"complete {card}")
    await kanban.sql("UPDATE cards SET completed_at = completed_at - 1000, assignee = 'default'")
    await ana.sees("Blocked", "the machine far", f"/kanban unblock {card}")

    world.model.will(commits("login.py"))
    await ana.says(f"/kanban unblock {card}")
    await ana.sees("Draft pull request")


@telegram
@pytest.mark.engines("postgres")
async def test_completing_a_blocked_card_takes_its_commits_from_a_machine_that_is_back(world, kanban, shop):
    ana, environ = world.admin(), far_machine(world, kanban, shop)
    world.model.will(commits("login.py"))
    with acquire(world.folder / "far/locks/publisher.lock"):  # so the machine is lost before it saves the commits
        kanban.dispatcher(environ)
        await kanban.until("SELECT 1 FROM dispatchers WHERE machine = 'far'")  # which makes its profile known
        card = id_in(await ana.asks("/kanban create Fix the login --repo shop --assignee server"))
        await kanban.reaches(card, "done")
        await kanban.stop_dispatchers()
    await kanban.sql("UPDATE dispatchers SET due_at = 1 WHERE machine = 'far'")
    await kanban.sql("UPDATE cards SET completed_at = completed_at - 1000")
    await ana.sees("Blocked", "the machine far", f"/kanban complete {card}")

    kanban.dispatcher(environ)
    await ana.says(f"/kanban complete {card}")
    await ana.sees("Draft pull request")
    assert subjects(shop, f"talaria/{card}") == ["Initial commit", "Write login.py"]
    assert await kanban.outcomes(card) == ["completed"]  # no worker did it again


@telegram
async def test_a_reply_before_there_is_a_pull_request_is_worked_into_it(world, shop):
    ana, gate = world.admin(), Gate()
    world.model.will(calls(say(gate), commits("first")), commits("second"))
    await ana.says("/kanban create Fix the login --repo shop --assignee default")
    await gate.reached()
    await ana.says("And a note.", reply_to=await ana.sees("Fix the login", "t_"))
    await ana.sees("Comment added")
    gate.open()

    await ana.sees("Draft pull request")
    assert subjects(shop, shop.pulls()[0]["head"]["ref"])[1:] == ["Write first", "Write second"]


@telegram
async def test_a_swarm_keeps_its_commits_and_one_pull_request_when_people_step_in(world, shop):
    ana = world.admin()
    world.model.will(works("echo ui > both"), when=on("UI"))
    world.model.will(works("echo api > both"), when=on("API"))
    last_step = on("Write up the result")
    world.model.will(call("kanban_block", reason="Which one?"), works("echo ui api > both"), when=last_step)

    steps = "--worker default:UI --worker default:API --verifier human --synthesizer human"
    await ana.says(f"/kanban swarm Login --repo shop {steps}")
    await ana.sees("2 of 4 done")
    cards = dict(world.rows("SELECT title, id FROM cards", file="kanban.db"))
    await ana.says(f"/kanban complete {cards['Verify the work']}")
    await ana.sees("3 of 4 done")
    await ana.says(f"/kanban complete {cards['Write up the result']}")
    await ana.sees("is the last step")
    await ana.says(f"/kanban assign {cards['Write up the result']} default")
    await ana.says("Both.", reply_to=await ana.sees("Blocked:", "Which one?"))
    await ana.sees("Draft pull request")

    first, second = filter(last_step, world.model.requests)
    assert all('Resolve them first: ["both"]' in request.last for request in (first, second))
    (pull,) = shop.pulls()
    assert {"UI", "API"} < set(subjects(shop, pull["head"]["ref"]))
    refusal = await ana.asks(f"/kanban reopen {cards['UI']} More")
    assert f"gone on to {cards['Write up the result']}" in refusal.text


@telegram
async def test_a_comment_route_posts_on_the_pull_request(world, shop):
    sender = WebhookSender(world, review={"deliver": "github_comment", "events": ["pull_request"]})
    await sender.send("review", {}, event="ping")
    shop.send_events_to(f"{sender.url}/webhooks/review", SECRET, ["pull_request_only"])
    shop.call("writer", "POST", "/branches", new_branch_name="theirs")
    shop.write("theirs", "a", "text")
    world.model.will(say("Looks right."))

    shop.call("writer", "POST", "/pulls", base="main", head="theirs", title="Add a")

    await until(lambda: world.rows("SELECT 1 FROM webhook_events WHERE state = 'done'"))
    (comment,) = shop.call("owner", "GET", "/issues/1/comments")
    assert (comment["user"]["login"], comment["body"]) == ("bot", "Looks right.")
