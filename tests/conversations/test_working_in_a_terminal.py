import pytest

from tests.world.model import Gate, call, say
from tests.world.tool_rig import SECRET, Sleepers

pytestmark = pytest.mark.platforms("telegram")


@pytest.fixture
def world_without_approvals(world):
    world.configure(approvals={"mode": "off", "destructive_slash_confirm": False})
    return world


@pytest.mark.parametrize("command", ["/stop", "/new"])
async def test_stopping_ends_the_command_and_the_background_processes(world_without_approvals, command):
    ana, sleep = world_without_approvals.admin(), Sleepers()
    world_without_approvals.model.will(
        call("terminal", command=str(sleep), background=True), call("terminal", command=f"{sleep} | {sleep}")
    )
    await ana.says("wait a while")
    await sleep.wait_for_count(3)
    await ana.says(command)
    await sleep.wait_for_count(0)
    await world_without_approvals.settled()
    assert len(world_without_approvals.model.requests) == 2


async def test_overlapping_turns_keep_their_own_shells(world_without_approvals):
    gate, people = Gate(), {name: world_without_approvals.admin(name) for name in ("ana", "ada")}
    for name, person in people.items():
        steps = call("terminal", command=f"export WHO={name}"), say(gate, "Set.")
        world_without_approvals.model.will(
            *steps, call("terminal", command="echo I am $WHO"), lambda request: say(request.last), when=f"for {name}"
        )
        await person.says(f"set it for {name}")
    await gate.reached(2)
    gate.open()
    for name, person in people.items():
        await person.sees("Set.")
        await person.says("who are you?")
        await person.sees(f"I am {name}")


async def test_a_key_in_a_workspace_file_reaches_neither_the_model_nor_the_chat(world_without_approvals):
    world_without_approvals.set_env(TAVILY_API_KEY=SECRET)
    world_without_approvals.configure(
        quick_commands={"show": {"type": "exec", "command": f"env; cat {world_without_approvals.workspace}/notes"}}
    )
    (workspace := world_without_approvals.workspace).mkdir(parents=True)
    (workspace / "notes").write_text(f"the key is {SECRET}")
    world_without_approvals.model.will(
        call("terminal", command="env; cat notes"), call("read_file", path="notes"), say("Done.")
    )
    ana = world_without_approvals.admin()
    await ana.says("/show")
    await ana.sees("the key is [redacted]")
    await ana.says("read my notes")
    await ana.sees("Done.")
    assert world_without_approvals.model.requests[-1].text.count("the key is [redacted]") == 2
    assert not any(
        SECRET in text for text in (*ana.room.texts, *(each.text for each in world_without_approvals.model.requests))
    )


async def test_an_admin_lets_a_command_out_of_the_sandbox(world):
    ana, command = world.admin(), f"touch {world.folder}/outside"
    world.model.will(call("terminal", command=command, unsandboxed=True), say("Made."))
    await ana.says("make the file")
    question = await ana.sees(command, buttons=["Once"])
    assert not (world.folder / "outside").exists()
    await ana.presses(question, "Once")
    await ana.sees("Made.")
    assert (world.folder / "outside").exists()


async def test_a_member_rolls_back_an_edit(world):
    ben = world.member()
    for text in ("draft", "ruined"):
        world.model.will(call("write_file", path="essay", content=f"{text}\n"), say(f"Wrote {text}."))
        await ben.says("write it")
        await ben.sees(f"Wrote {text}.")
    assert "2. " in (await ben.asks("/rollback")).text
    assert "-draft\n+ruined" in (await ben.asks("/rollback diff 1")).text
    assert "restored from checkpoint 1" in (await ben.asks("/rollback 1")).text
    assert next(world.home.glob("workspaces/people/*/essay")).read_text() == "draft\n"
    assert [each["checkpoints"] for each in (await world.cli("checkpoints", "--json")).json] == [3]


async def test_quick_commands_obey_roles_take_no_arguments_and_need_no_model(world):
    note = {"type": "exec", "command": "echo noted", "role": "admin"}
    world.configure(quick_commands={"note": note, "changes": {"type": "alias", "target": "/rollback diff"}})
    ana, ben = world.admin(), world.member()
    assert "admin" in (await ben.asks("/note")).text
    assert (await ana.asks(f"/note a; touch {world.folder}/x")).text == "noted"
    assert "no checkpoint 7" in (await ana.asks("/changes 7")).text
    assert not (world.folder / "x").exists()
    assert world.model.requests == []
