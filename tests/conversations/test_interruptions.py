"""Work that is interrupted between two of its steps leaves nothing half done."""

import asyncio
import subprocess

import pytest

from core.maintenance import revoke_user
from core.terminals import files
from tests.world.boards import finish
from tests.world.model import Gate, call, calls, say
from tests.world.rig import until
from tests.world.shortcuts import put
from tests.world.slack_api import WebApi

pytestmark = pytest.mark.platforms("telegram")


async def test_a_command_from_the_page_is_finished_after_the_page_has_closed(world, web_page, monkeypatch):
    operator, ben, between_steps = await web_page.sign_in(), world.member(), Gate()

    async def stop_user_work(*arguments, original=revoke_user.stop_user_work):
        await between_steps.hold()
        await original(*arguments)

    monkeypatch.setattr(revoke_user, "stop_user_work", stop_user_work)
    world.model.will(say(working := Gate()))
    await ben.says("work for me")
    await working.reached()

    change = {"person": f"telegram:{ben.id}", "key": "role", "value": "blocked"}
    request = asyncio.create_task(operator.request("POST", "people/set", json=change))
    await between_steps.reached()
    request.cancel()
    await asyncio.wait([request])
    await operator.request("GET", "me")  # by now the server has seen the other connection close
    between_steps.open()
    await until(lambda: world.rows("SELECT ending FROM runs") == [("stopped",)])


async def test_a_background_command_that_is_stopped_as_it_starts_is_not_reported_after_a_restart(world, monkeypatch):
    ana, committing = world.admin(), Gate()
    await world.start()

    async def run(sql, *values, original=world.services.db.run):
        await original(sql, *values)
        if "watched_processes" in sql:
            await committing.hold()

    monkeypatch.setattr(world.services.db, "run", run)
    world.model.will(call("terminal", command="sleep 600", background=True))
    await ana.says("deploy")
    await committing.reached()
    await ana.says("/stop")
    await until(lambda: not world.rows("SELECT 1 FROM watched_processes"))
    await world.restart()
    await world.settled()
    assert len(world.model.requests) == 1


async def test_a_write_that_is_stopped_leaves_the_old_file_and_no_other(world, monkeypatch):
    monkeypatch.setattr(files, "_WRITE", files._WRITE.replace("&& mv", "&& sleep 600 && mv"))
    ana = world.admin()
    await ana.asks("hi")
    file = put(ana.workspace / "reports" / "may.csv", "old")
    world.model.will(call("patch", path=str(file), old_string="old", new_string="new"))
    await ana.says("update it")
    await until(lambda: any(each.read_text() == "new" for each in file.parent.iterdir()))
    await ana.says("/stop")
    await until(lambda: list(file.parent.iterdir()) == [file])
    assert file.read_text() == "old"


@pytest.mark.needs("git", "landlock")
@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("named", ["", "tree"])
async def test_a_worktree_that_a_restart_cut_off_is_never_worked_in(world, kanban, tmp_path, named):
    repository = put(tmp_path / "site/.gitattributes", "*.html filter=slow").parent
    put(repository / "index.html", "Welcome")
    smudge = f"touch {repository}/waiting; [ -e {repository}/go ] || sleep 600; cat"
    git = "git -c user.name=a -c user.email=a@example.com"
    script = f"git init && git add . && {git} commit -m first && git config filter.slow.smudge '{smudge}'"
    subprocess.run(["sh", "-c", script], cwd=repository, env=world.environ, check=True, capture_output=True)  # noqa: ASYNC221
    world.model.always(finish)
    await world.start()
    card = await kanban.create(f"Edit --assignee default --workspace worktree:{repository / named} --max-retries 1")
    await until((repository / "waiting").exists)
    await world.stop()
    (repository / "go").touch()
    await world.start()
    if named:  # it may be shared, so it is left alone
        await kanban.reaches(card, "blocked")
        assert "is incomplete" in str(await kanban.json(f"show {card}")) and (repository / "tree/.git").exists()
    else:
        await kanban.reaches(card, "done")
        assert (repository / ".worktrees" / card / "index.html").read_text() == "Welcome"


@pytest.mark.platforms("slack")
async def test_a_working_sign_that_arrives_after_the_answer_is_cleared(world, monkeypatch):
    on_its_way = Gate()

    async def set_status(api, arguments, original=WebApi.assistant_threads_setStatus):
        async def arrive():
            if arguments["status"]:
                await on_its_way.hold()
            await original(api, arguments)

        await asyncio.shield(arrive())  # a real server goes on after the client has hung up

    monkeypatch.setattr(WebApi, "assistant_threads_setStatus", set_status)
    ana = world.group().new_thread().admin("ana")
    world.model.will(say(answering := Gate(), "Done."))
    await ana.says("@talaria go")
    await on_its_way.reached()
    answering.open()
    await ana.sees("Done.")
    await world.settled()
    on_its_way.open()
    await until(lambda: world.platform.typing and not any(world.platform.statuses.values()))


async def test_a_progress_message_is_sent_once_though_its_run_waits_and_resumes_during_the_send(world, monkeypatch):
    monkeypatch.setattr("core.delivery.delivery.REPEAT_DELAYS", (0,))
    world.configure(display={"tool_progress": "all"})
    ana, response = world.admin(), Gate()
    await world.start()
    adapter = world.services.adapters["telegram"]

    async def send(to, message, *, key, original=adapter.send):
        ref = await original(to, message, key=key)
        if message.slot.endswith(":progress"):
            await response.hold()
        return ref

    monkeypatch.setattr(adapter, "send", send)
    question = calls(say(asking := Gate()), call("clarify", question="Which?"))
    world.model.will(call("search_files", pattern="oven"), question, say("Finished."))
    await ana.says("go")
    await response.reached()
    asking.open()
    await ana.sees("Which?")
    await ana.says("the first")
    await until(lambda: world.rows("SELECT state FROM runs") == [("ended",)])
    await asyncio.sleep(0.1)  # time for a second send, which must not come
    response.open()
    await ana.sees("Finished.")
    await world.settled()
    assert sum("oven" in text for text in ana.room.texts) == 1
