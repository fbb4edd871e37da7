"""When the bot keeps quiet, reacts, notifies a person, and comes back by itself."""

import re

import pytest

from tests.world.model import Gate, call, say
from tests.world.rig import until

telegram = pytest.mark.platforms("telegram")


async def joined_thread(world):
    world.configure_platform(thread_require_mention=False, reactions=True)
    thread = world.group().new_thread()
    await thread.admin("ana").asks("@talaria hello")
    await world.settled()
    return thread


async def after_requests(world, count):
    await until(lambda: len(world.model.requests) >= count)
    await world.settled()


def tool(name, /, **arguments):
    return call("use_tool", name=name, arguments=arguments)


@pytest.mark.parametrize("role", ["member", "admin"])
async def test_small_talk_gets_no_reply(world, role):
    thread = await joined_thread(world)
    cat, ben = getattr(thread, role)("cat"), thread.member("ben")
    world.model.will(say("[", 0.06, "SIL", 0.06, "ENT]", 0.06))
    lunch = await cat.says("ben, lunch?")
    await after_requests(world, 2)
    assert "answer only [SILENT]" in world.model.requests[-1].system
    assert (thread.texts, world.platform.reactions[lunch]) == (["OK."], [])
    if world.platform.name == "slack":
        await until(lambda: not any(world.platform.statuses.values()))

    await cat.says("@ben can you review my PR?")
    await ben.asks("and what about the cert?")
    await world.settled()
    assert len(world.model.requests) == 3 and [each.frames[-1] for each in thread.messages] == ["OK.", "OK."]


@telegram
async def test_a_remark_with_the_marker_and_an_empty_answer_leave_nothing(world):
    thread = await joined_thread(world)
    cat = thread.member("cat")
    world.model.will(say("That is for Ben.", first := Gate(), "\n\n[SILENT]", 0.1))
    await cat.says("lunch?")
    preview = await cat.sees("That is for Ben.", unfinished=True)
    first.open()
    await after_requests(world, 2)
    world.model.always(lambda request: say(""))
    await cat.says("12:30?")
    await after_requests(world, 3)
    assert thread.texts == ["OK."] and not any("[" in frame for frame in preview.frames)
    assert "empty answer" in (await cat.asks("@talaria are you there?")).text


@telegram
async def test_in_private_the_marker_is_not_posted_and_the_person_still_gets_an_answer(world):
    world.model.will(say("[SILENT]"))
    assert (await world.member().asks("ok")).text == "I have nothing to add."


@telegram
async def test_a_mention_of_someone_else_can_answer_the_bots_question(world):
    ana = (await joined_thread(world)).admin("ana")
    world.model.will(tool("clarify", question="Who should review it?"), say("Assigned."))
    await ana.says("find a reviewer")
    await ana.sees("Who should review it?")
    await ana.says("@benjamin")
    await ana.sees("Assigned.")


async def test_it_can_react_instead_of_answering(world):
    world.configure_platform(reactions=True)
    ben = world.member()
    world.model.will(tool("react", emoji="🎉"))
    ref = await ben.says("we shipped!")
    await until(lambda: world.platform.reactions[ref] == ["🎉"])
    await world.settled()
    assert (ben.room.texts, world.platform.reactions[ref], len(world.model.requests)) == ([], ["🎉"], 1)
    assert (await ben.asks("and now?")).text == "OK."


async def test_a_reminder_notifies_its_person_and_the_models_text_notifies_nobody(world):
    room = world.group()
    ana, ben = room.admin("ana"), room.member("ben")
    await ben.says("I will renew the cert")
    for name, details, notified in (("mine", {}, [ana.id]), ("his", {"notify": ["Ben"]}, [ben.id])):
        create = tool("cronjob", action="create", schedule="1h", prompt="remind", name=name, **details)
        world.model.will(create, say(f"Set {name}."), say(f"Renew {name}, @everyone <!channel> <@{ben.id}> @anastasia"))
        await ana.says("@talaria remind")
        await ana.sees(f"Set {name}.")
        await ana.says(f"/cron run {name}")
        reminder = await ana.sees(f"⏰ {name}", f"Renew {name}")
        assert reminder.pings == notified
        await world.settled()


async def test_an_approval_request_notifies_whoever_can_answer_it(world):
    world.configure(roles={"member": {"toolsets": ["terminal"]}})
    room = world.group()
    ana, eve, ben = room.admin("ana"), room.admin("eve"), room.member("ben")
    await ana.asks("@talaria hello")
    for asker, notified in ((ben, ana), (eve, eve)):
        world.model.will(call("terminal", command=f"echo {asker.id}", access=["host:example.test"]))
        await asker.says("@talaria go")
        assert (await asker.sees(f"echo {asker.id}", buttons=["Deny"])).pings == [notified.id]


@telegram
async def test_it_is_woken_when_its_background_command_ends(world):
    ana = world.admin()
    build = "until test -e go; do sleep 0.02; done; echo 3 tests failed; exit 2"
    world.model.will(
        call("terminal", command=build, background=True), say("I will tell you."), say("The build failed.")
    )
    await ana.asks("build it")
    assert "You will be woken" in world.model.requests[-1].last
    (ana.workspace / "go").touch()
    await ana.sees("The build failed.")
    assert re.search("exit code 2.*3 tests failed", world.model.requests[-1].last)


@telegram
@pytest.mark.process
@pytest.mark.parametrize("how", ["restart", "crash_and_restart"])
async def test_it_is_told_once_of_a_background_command_that_ended_with_the_gateway(world, how):
    ana = world.admin()
    world.model.will(call("terminal", command="sleep 60", background=True), say("I will tell you."), say("Cut off."))
    await ana.asks("build it")
    await world.settled()
    await getattr(world, how)()
    await ana.sees("Cut off.")
    assert re.search("sleep 60.*cut off when the gateway stopped", world.model.requests[-1].last)
    assert world.rows("SELECT * FROM watched_processes") == []


@telegram
@pytest.mark.parametrize(("command", "action"), [("true", "wait"), ("sleep 0.2", "wait"), ("sleep 30", "kill")])
async def test_it_is_not_woken_for_an_end_that_it_has_seen(world, command, action):
    def follow(request):
        return tool("process", action=action, session_id=re.search(r"proc_\w+", request.last)[0])

    world.model.will(call("terminal", command=command, background=True), follow, say("Over."))
    await world.admin().asks("run it")
    await world.settled()
    assert len(world.model.requests) == 3
    await until(lambda: not world.rows("SELECT * FROM watched_processes"))
