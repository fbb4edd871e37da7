"""Skills from git repositories, which these tests make on disk."""

import shlex
import subprocess

import pytest

from core.agent.skill_needs import Needs
from core.agent.skill_origins import Origin, parse_origin
from core.base.errors import UserError
from tests.world.shortcuts import put, result_of, skill

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.needs("git")]

WEATHER = """---
name: weather
description: Use when: it may rain
required_environment_variables:
  - name: WEATHER_API_KEY
prerequisites:
  commands: [sh, no-such-barometer]
---
${HERMES_SKILL_DIR}/scripts/now.sh
{baseDir}/scripts/now.sh
~/.hermes/skills/outdoors/weather/scripts/now.sh
"""


def commit(repository):
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Change"], ["rev-parse", "HEAD"]):
        output = subprocess.run(git + arguments, check=True, capture_output=True, text=True).stdout
    return output.strip()


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "collection"
    put(root / "skills/weather/SKILL.md", WEATHER)
    put(root / "skills/weather/scripts/now.sh", '#!/bin/sh\necho "rain $WEATHER_API_KEY"\n').chmod(0o755)
    put(root / "skills/other/SKILL.md", skill("other"))
    (root / "skills/weather/private").symlink_to(put(tmp_path / "private", "Mine."))
    return root


@pytest.mark.needs("landlock")
async def test_a_skill_comes_with_its_scripts_and_gets_its_key_as_a_credential(world, repository):
    first, ana = commit(repository), world.admin()
    installed = await world.cli("skills", "install", repository.as_uri(), "skills/weather")
    assert first[:12] in installed.out and "Left out private" in installed.err and "no-such-barometer" in installed.err
    loaded = await result_of(ana, "skill_view", name="weather")
    assert "needs $WEATHER_API_KEY" in loaded and "not installed: no-such-barometer." in loaded
    (script,) = {line for line in loaded.splitlines() if line.endswith("/now.sh") and line.startswith("/")}
    assert loaded.count(script) == 3

    for step in (line for line in installed.err.splitlines() if "talaria config" in line):
        typed = step.replace("VALUE", "sk-0123456789abcdefghij").replace("HOST", "weather.test")
        assert (await world.cli(*shlex.split(typed.strip(" `"))[1:])).code == 0
    assert "$WEATHER_API_KEY is set" in await result_of(ana, "skill_view", name="weather")
    assert "rain talaria-stand-in" in await result_of(ana, "terminal", command=script)
    assert "needs $WEATHER_API_KEY" in await result_of(world.member(), "skill_view", name="weather")


async def test_an_update_shows_what_changed_and_keeps_local_edits(world, repository):
    first = commit(repository)
    installed = await world.cli("skills", "install", str(repository), "skills/weather", "--json")
    await world.cli("skills", "install", str(repository), "skills/other", "--ref", first)
    script = type(repository)(installed.json["folder"], "scripts/now.sh")
    assert installed.json["commit"] == first and "weather is up to date" in (await world.cli("skills", "update")).out

    put(repository / "skills/weather/scripts/now.sh", "echo sun\n")
    put(repository / "skills/other/SKILL.md", skill("other", body="Pinned, so never seen."))
    second = commit(repository)
    assert "+echo sun" in (await world.cli("skills", "update", "--dry-run")).out and "rain" in script.read_text()
    put(script, "echo mine\n")
    assert "edited here" in (await world.cli("skills", "update", "weather")).err and "mine" in script.read_text()
    shown = (await world.cli("skills", "update", "--force")).out
    assert f"{first[:12]} → {second[:12]}" in shown and "-echo mine" in shown and "other is up to date" in shown
    assert script.read_text() == "echo sun\n"

    put(script.parent / "node_modules/index.js", "Installed here.")
    (repository / "skills/weather/scripts/now.sh").unlink()
    commit(repository)
    assert "+++ /dev/null" in (await world.cli("skills", "update", "weather")).out and not script.exists()


async def test_a_wrong_path_lists_the_right_ones_and_a_linked_skill_is_refused(world, repository, tmp_path):
    (repository / "linked").mkdir()
    (repository / "linked/SKILL.md").symlink_to(put(tmp_path / "SKILL.md", skill("linked")))
    commit(repository)
    for path in ("linked", "../collection/skills/other/..", "."):
        assert (
            "It has: skills/other, skills/weather" in (await world.cli("skills", "install", str(repository), path)).err
        )
    assert "no-such-ref" in (await world.cli("skills", "install", str(repository), "--ref", "no-such-ref")).err


def test_the_ways_to_name_a_repository():
    github, gitlab = "https://github.com/acme/kit", "https://git.example.com/group/sub/kit"
    assert parse_origin("acme/kit/a/b", "", "") == Origin(github, "a/b")
    assert parse_origin(f"{github}/blob/v2/a/SKILL.md?plain=1", "", "") == Origin(github, "a", "v2")
    assert parse_origin(f"{gitlab}/-/tree/main/a", "", "") == Origin(gitlab, "a", "main")
    assert parse_origin("git@git.example.com:kit", "", "") == Origin("git@git.example.com:kit")
    assert parse_origin("https://example.com/a/SKILL.md", "", "") is parse_origin("./gone/a", "", "") is None
    with pytest.raises(UserError, match="login"):
        parse_origin("https://token@example.com/kit.git", "", "")


def test_needs_are_read_from_openclaws_metadata_and_bad_ones_are_skipped():
    metadata = 'metadata:\n  {\n "openclaw": {"requires": {"env": ["A", "$(b)"], "bins": ["uv"],}, "primaryEnv": "C"}}'
    assert Needs.parse(f"description: a: b\n{metadata}\nprerequisites: [") == Needs(("A",), ("C",), ("uv",))
