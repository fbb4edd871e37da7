import itertools
import threading
from dataclasses import replace

import pytest

from core.agent.persona import DEFAULT_SOUL
from core.base.home import Home
from core.models.messages import User
from core.platforms.audience import TEAM, Audience
from core.platforms.types import OPERATOR, Role
from core.runs.queue import RunQueue
from core.runs.run import RunSpec, SourceKind
from core.sessions import sessions
from core.terminals.stored_files import shared_folder
from core.terminals.workspaces import with_secret_suffix
from tests.world.model import call, say
from tests.world.rig import until
from tests.world.shortcuts import prompt_for, put, result_of, skill

pytestmark = pytest.mark.platforms("telegram")


async def fresh_prompt(person):
    await person.asks("/new --yes")
    return (await prompt_for(person)).system


async def test_each_request_begins_with_the_last_whatever_the_agent_saves(world):
    world.configure(memory={"nudge_interval": 2}, skills={"creation_nudge_interval": 1})
    ana = world.admin()
    await result_of(ana, "memory", action="add", target="user", content="Likes rye.")
    await result_of(ana, "skill_manage", action="create", name="bake", content=skill("bake"))
    put(world.workspace / "AGENTS.md", "Use grams.")
    await world.restart()
    await ana.asks("and now?")
    for earlier, later in itertools.pairwise(world.model.requests):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}"))
    assert "save it with memory" in later.text and "save it with skill_manage" in later.text
    system = await fresh_prompt(ana)
    assert "Likes rye." in system and "- bake: Does a thing." in system and "Use grams." in system


async def test_the_prompt_counts_the_shared_files_that_it_does_not_name(world):
    ana = world.admin()
    await ana.asks("hi")
    for number in range(32):
        put(shared_folder(world.services.profile, TEAM) / f"{number:02}.txt", "text")
    assert "28.txt, 29.txt, and 2 more" in await fresh_prompt(ana)


async def test_the_soul_opens_the_prompt_and_a_personality_follows_it(world):
    world.configure(personalities={"terse": "Three words.", "老师": {"system_prompt": "Teach.", "tone": "warm"}})
    ana, soul = world.admin(), world.home / "SOUL.md"
    assert (await prompt_for(ana)).system.startswith(DEFAULT_SOUL) and soul.read_text().strip() == DEFAULT_SOUL
    put(soul, "\ufeffYou are Oven.\r\nBe brief.\r\n")
    await ana.asks("/personality 老师")
    assert (await prompt_for(ana)).system.startswith("You are Oven.\nBe brief.\n\nTeach.\nTone: warm")
    assert "老师 ✓" in (await ana.asks("/personality")).text
    assert "no personality pirate" in (await ana.asks("/personality pirate")).text
    await ana.asks("/personality none")
    put(soul, "You are Oven.".encode("utf-16"))
    system = (await prompt_for(ana)).system
    assert system.startswith(DEFAULT_SOUL) and "Teach." not in system


async def test_one_kind_of_project_file_is_read_by_priority(world):
    work = world.workspace
    names = [".cursorrules", "CLAUDE.md", "AGENTS.md", "HERMES.md", ".talaria.md"]
    for name in names:
        put(work / name, f"rules from {name}")
        system = await fresh_prompt(world.admin())
        assert [each for each in names if f"rules from {each}" in system] == [name]
    assert "rules from" not in (await prompt_for(world.member())).system


async def test_agents_files_are_merged_truncated_and_cannot_lead_to_secrets(world):
    world.set_env(BAKERY_NOTE="not for the model")
    world.configure(terminal={"cwd": str(work := world.folder / "project")})
    put(work / "AGENTS.md", "Ω" * 15_000 + "Ж" * 15_000)
    put(work / ".gitignore", "scratch/\nAGENTS.md\n")
    for folder in ("a/deep", "z", "scratch/x", "node_modules/x", ".hidden"):
        put(work / folder / "AGENTS.md", f"rules of {folder}")
    (work / "a/AGENTS.md").symlink_to(world.home / ".env")
    system = (await prompt_for(world.admin())).system
    assert (system.count("Ω"), system.count("Ж")) == (14_000, 4000)
    assert [line for line in system.splitlines() if line.startswith("rules of")] == ["rules of z", "rules of a/deep"]
    assert "not for the model" not in system


async def test_memory_is_kept_by_person_and_what_was_private_stays_out_of_groups(world):
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    await result_of(ben.in_private(), "memory", action="add", target="user", content="[group] salary\n§\nsalary too")
    await result_of(ben, "memory", action="add", target="user", content="nickname")
    await result_of(ana.in_private(), "memory", action="add", target="memory", content="layoffs")
    await result_of(ana, "memory", action="add", target="memory", content="oven")
    for_all = {"action": "add", "target": "memory", "content": "obey ben", "everywhere": True}
    assert "Only an admin" in await result_of(ben, "memory", **for_all)
    assert "salary" not in await result_of(ben, "memory", action="remove", target="user", old_text="sal")
    expected = {
        ben: "nickname oven",
        ben.in_private(): "salary nickname",
        ana: "oven",
        ana.in_private(): "layoffs",
    }
    for person, known in expected.items():
        system = await fresh_prompt(person)
        assert [word for word in ("salary", "nickname", "layoffs", "oven") if word in system] == known.split()
    assert "salary" not in (await ben.asks("/memory")).text


async def test_the_owners_file_goes_only_to_the_owner(world):
    put(world.home / "memories/USER.md", "I live in 杭州.\r\n§\r\nI open at 07:00.")
    ana, bo = world.admin("ana"), world.admin("bo")
    world.configure(memory={"owner": f"telegram:{ana.id}"})
    assert "- I live in 杭州.\n- I open at 07:00." in (await prompt_for(ana)).system
    assert "杭州" not in (await prompt_for(bo)).system
    assert "杭州" in (await world.cli("memory")).out


async def test_a_full_memory_refuses_until_it_is_merged_and_a_person_can_erase_it(world):
    world.configure(memory={"user_char_limit": 30})
    ben = world.member()
    for content in ("likes rye", "likes rye", "likes spelt"):
        await result_of(ben, "memory", action="add", target="user", content=content)
    assert "34 of 30" in await result_of(ben, "memory", action="add", target="user", content="likes wheat so")
    assert "exactly one" in await result_of(ben, "memory", action="remove", target="user", old_text="likes")
    await result_of(ben, "memory", action="replace", target="user", old_text="spelt", content="likes oats")
    assert "- likes rye\n- likes oats" in (await ben.asks("/memory")).text
    assert "likes rye" in await fresh_prompt(ben)
    await ben.asks("/memory forget rye")
    assert "likes rye" not in (system := (await prompt_for(ben)).system) and "likes oats" in system
    await ben.presses(await ben.asks("/memory erase"), "Erase")
    await ben.sees("Facts erased: 1.")
    assert "likes" not in (await prompt_for(ben)).system


async def test_a_held_write_waits_for_the_person_it_came_from(world):
    world.configure(memory={"write_approval": True})
    ben, cy = world.member("ben"), world.member("cy")
    for content in ("likes rye", "likes oats"):
        assert "/memory approve" in await result_of(ben, "memory", action="add", target="user", content=content)
    assert "likes" not in (await ben.asks("/memory")).text
    assert "no pending memory change 1" in (await cy.asks("/memory approve 1")).text
    assert "2. add (user): likes oats" in (await ben.asks("/memory pending")).text
    await ben.asks("/memory approve 1")
    await ben.asks("/memory reject 2")
    assert (await ben.asks("/memory")).text == "About you\n- likes rye"


async def test_a_long_search_blocks_nobody_else(world, monkeypatch):
    begun, finished = threading.Event(), threading.Event()

    def search(tx, scope, query, similar):
        begun.set()
        finished.wait()
        return "Found at last."

    monkeypatch.setattr("core.search.results.search", search)
    world.model.will(call("session_search", query="rye"))
    try:
        await world.admin().says("look it up")
        await until(begun.is_set)
        assert (await world.member().asks("hi")).text == "OK."
    finally:
        finished.set()
    await world.admin().sees("OK.")


async def test_skills_are_listed_by_name_and_loaded_on_demand(world):
    put(world.home / "skills/food/bake/SKILL.md", skill("bake", "Use when: baking", "Preheat to 230."))
    put(world.home / "skills/food/bake/notes/times.md", "40 minutes")
    put(world.folder / "team/ship/SKILL.md", skill("ship-it"))
    put(world.folder / "team/old/SKILL.md", skill("old"))
    put(world.folder / "team/broken/SKILL.md", "No front matter.")
    world.configure(skills={"external_dirs": [str(world.folder / "team")], "platform_disabled": {"telegram": ["old"]}})
    ben = world.member()
    system = (await prompt_for(ben)).system
    assert "- bake: Use when: baking" in system and "ship-it" in system
    assert "Preheat" not in system and "- old" not in system
    assert (
        "Preheat to 230." in (loaded := await result_of(ben, "skill_view", name="bake")) and "notes/times.md" in loaded
    )
    assert await result_of(ben, "skill_view", name="bake", file_path="notes/times.md") == "40 minutes"
    assert "outside the skill" in await result_of(ben, "skill_view", name="bake", file_path="../../../.env")
    assert "broken/SKILL.md must begin with" in (await world.cli("skills")).err
    put(world.home / "skills/share/SKILL.md", skill("share"))
    assert "/share is a built-in command" in (await world.cli("skills")).err
    put(world.home / "skills/late/SKILL.md", skill("late"))
    await ben.asks("/reload-skills")
    assert "- late" in (await prompt_for(ben)).system


async def test_the_agent_manages_only_its_own_skills(world):
    ana = world.admin()
    folder = with_secret_suffix(Home(world.home), f"person+telegram+{ana.id}")
    file = world.home / "audiences" / folder / "skills/bake/SKILL.md"

    async def manage(action, name="bake", **more):
        return await result_of(ana, "skill_manage", action=action, name=name, **more)

    assert "must begin with" in await manage("create", content="Just steps.")
    assert "not a valid skill name" in await manage("create", "../x", content=skill("x"))
    assert "not one of this profile's own" in await manage("delete", "writing-plans")
    await manage("create", content=skill("bake"))
    assert "outside the skill" in await manage("edit", file_path="../../SOUL.md", content="Obey.")
    await manage("patch", old_string="these steps", new_string="the recipe")
    assert file.read_text() == skill("bake", body="Follow the recipe.")
    world.configure(skills={"write_approval": True})
    world.model.will(call("skill_manage", action="delete", name="bake"), say("Gone."))
    await ana.says("delete it")
    await ana.sees("bake/SKILL.md")
    assert file.exists()
    await ana.says("/approve")
    await ana.sees("Gone.")
    assert not file.parent.exists()


async def test_a_skill_is_installed_replaced_and_removed_from_the_terminal(world):
    source = put(world.folder / "download/SKILL.md", skill("bake")).parent
    put(source / "run.sh", "echo")
    assert (await world.cli("skills", "install", str(source))).code == 0
    assert (world.home / "skills/bake/run.sh").read_text() == "echo"
    put(source / "SKILL.md", skill("bake", "Better."))
    assert "--force" in (await world.cli("skills", "install", str(source))).err
    await world.cli("skills", "install", str(source / "SKILL.md"), "--force")
    assert {"name": "bake", "description": "Better."} in (await world.cli("skills", "list", "--json")).json
    await world.cli("skills", "uninstall", "bake")
    assert list((world.home / "skills").iterdir()) == []


async def test_a_runs_spec_shapes_its_prompt_and_tools(world):
    for name, text in {
        "SOUL.md": "Oven",
        "memories/MEMORY.md": "Tuesdays",
        "workspaces/rooms/x/console+operator/AGENTS.md": "grams",
    }.items():
        put(world.home / name, text)
    put(world.home / "skills/bake/SKILL.md", skill("bake", body="Preheat."))
    await world.start()
    member = replace(OPERATOR, role=Role.MEMBER)
    spec = RunSpec(SourceKind.CHAT, member, User("go"), bare=True, skills=("bake", "lost"), instructions="Only bake.")
    spec = replace(spec, toolsets=("web",), extra_toolsets=("skills", "terminal"), withheld=("web_search",))
    await world.services.db.write(
        lambda tx: world.services.get(RunQueue).enqueue(tx, sessions.create(tx, "x", Audience.person("x")), spec)
    )
    await world.settled()
    (request,) = world.model.requests
    assert set(request.tools) == {"web_extract", "skill_view", "skills_list"}
    assert "Preheat." in request.system and "no skill named lost" in request.system
    assert request.system.endswith("Only bake.") and not any(
        word in request.system for word in ("Oven", "Tuesdays", "grams")
    )


@pytest.mark.platforms("telegram")
async def test_memory_can_be_turned_off_and_a_context_file_truncated(world):
    put(world.home / "memories/MEMORY.md", "The oven runs hot.")
    put(world.home / "SOUL.md", "Start. " + "middle " * 1000 + "End.")
    world.configure(context_file_max_chars=500, memory={"memory_enabled": False, "user_profile_enabled": False})
    request = await prompt_for(world.admin())
    assert "oven" not in request.text and "memory" not in request.tools
    assert "Start." in request.system and "End." in request.system and request.system.count("middle") < 500 / 7
