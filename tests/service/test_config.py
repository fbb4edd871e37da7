import asyncio
import difflib
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from core.base.errors import UserError
from gateway.config import files, keys
from gateway.config.editing import render_env_edit
from gateway.config.yaml_document import YamlDocument
from gateway.config.yaml_parser import parse_yaml
from tests.world.gateways import PROJECT
from tests.world.model import say

SAMPLE = (PROJECT / "tests/samples/hermes-config.yaml").read_text(encoding="utf-8")
SAMPLE_ENV = (PROJECT / "tests/samples/hermes.env").read_text(encoding="utf-8")


@pytest.fixture
def hermes(machine):
    """Only for commands that use no network: the sample names real services."""
    machine.config.write_text(SAMPLE)
    machine.env.write_text(SAMPLE_ENV)
    return machine


def changed_lines(before, after):
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [line[0] + line[2:] for line in lines if line[0] in "+-"]


async def value(machine, key):
    return (await machine.cli("config", "get", key, "--json")).json


async def test_a_hermes_users_files_load_whole(hermes):
    expected = {
        "providers.garage.models.qwen3-32b.context_length": 65536,
        "providers.relay.base_url": "https://relay.example.com/v1",
        "providers.relay.api_key": "[redacted]",
        "telegram.allowed_chats": ["-1001234567890", "-1009876543210"],
        "telegram.allow_from": ["111222333", "222333444"],
        "telegram.home_channel.name": "Alex 的私聊",
        "discord.auto_thread": False,
        "display.platforms.slack.tool_progress": "off",
        "terminal.backend": "docker",
        "terminal.ssh_port": 2222,
        "personalities.老师": "请耐心地一步一步讲解。",
    }
    assert {key: await value(hermes, key) for key in expected} == expected
    shown = await hermes.cli("config", "show", "--all")
    assert "fake" not in shown.out.replace("FAKE000", "").lower()

    checked = await hermes.cli("config", "check", "--json")
    kinds = {each["key"]: each["kind"] for each in checked.json["remarks"]}
    assert checked.code == 0
    assert {key for key, kind in kinds.items() if kind != "unsupported"} == {"DISCORD_AUTO_THREAD", "TERMINAL_ENV"}
    assert {"tts", "security.tirith_enabled", "display.platforms.signal"} <= kinds.keys()


async def test_files_as_windows_saves_them_mean_the_same_and_stay_that_way(hermes):
    clean = (await hermes.cli("config", "show", "--all")).out
    for path in (hermes.config, hermes.env):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    before = hermes.config.read_bytes(), hermes.env.read_bytes()
    assert (await hermes.cli("config", "show", "--all")).out == clean

    for key, text in (("budgets.daily.dollars", "5"), ("NEW_API_KEY", "a b#c")):
        assert (await hermes.cli("config", "set", key, text)).code == 0
    assert hermes.config.read_bytes() == before[0] + b"budgets:\r\n  daily:\r\n    dollars: 5\r\n"
    assert hermes.env.read_bytes() == before[1] + b'NEW_API_KEY="a b#c"\r\n'
    for key in ("budgets.daily.dollars", "NEW_API_KEY"):
        await hermes.cli("config", "unset", key)
    assert (hermes.config.read_bytes(), hermes.env.read_bytes()) == before


@pytest.mark.parametrize(
    ("key", "text", "lines"),
    [
        (
            "model",
            "x/y",
            ["-  default: anthropic/claude-sonnet-4   # the everyday model", "+  default: x/y   # the everyday model"],
        ),
        ("terminal.cwd", "/srv", ['-  cwd: "."', '+  cwd: "/srv"']),
        ("platforms.telegram.reactions", "False", ["-  reactions: true", "+  reactions: false"]),
        ("providers.garage.model", "1.10", ["+    model: '1.10'"]),
        ("custom_providers.0.key_env", "K", ["-    key_env: GARAGE_API_KEY", "+    key_env: K"]),
        ("toolsets", '["hermes-cli", "kanban", "web"]', ["+  - web"]),
        (
            "agent.disabled_toolsets",
            "[image_gen, web]",
            ["-  disabled_toolsets: [image_gen]", "+  disabled_toolsets: [image_gen, web]"],
        ),
        ("approvals.mode", "off", ["-  mode: smart", "+  mode: 'off'"]),
    ],
)
async def test_set_changes_only_the_value_where_the_file_has_it(hermes, key, text, lines):
    assert (await hermes.cli("config", "set", key, text)).code == 0
    assert changed_lines(SAMPLE, hermes.config.read_text()) == lines
    assert hermes.config.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("written", "key", "new"),
    [
        ("model: small", "model.provider", "deepseek"),
        ("", "fallback_providers.0.model", "first"),
        ("model: {model: small}", "model.default", "large"),
        ("gateway: {platforms: {slack: {extra: {strict_mention: false}}}}", "slack.thread_require_mention", True),
        ("slack: {reactions: true}\nplatforms: {slack: {reactions: true}}", "platforms.slack.reactions", False),
        ("telegram: {home_channel: 5}", "telegram.home_channel.thread_id", "7"),
        ("fallback_model: {provider: a, model: b}", "fallback_providers.0.model", "c"),
        ("fallback_model: {provider: a, model: b}", "fallback_providers.1.model", "c"),
        ("delegation: {failure_limit: 3, max_iterations: 9}", "kanban.failure_limit", 4),
        ("delegation: {failure_limit: 3}", "kanban.max_spawn", 4),
        ("moa: {aggregator: {provider: a, model: b}}", "moa.presets.other.description", "new"),
        ("display: {tool_progress_overrides: {slack: all}}", "display.platforms.slack.tool_progress", "new"),
        ("auxiliary: {vision: &fast {model: a}, approval: *fast}", "auxiliary.approval.model", "b"),
        ("auxiliary:\n  vision: &fast {model: a}\n  approval:\n    <<: *fast\n", "auxiliary.approval.model", "b"),
    ],
)
async def test_an_edit_takes_effect_whatever_the_spelling_and_changes_nothing_else(machine, written, key, new):
    async def everything():
        return dict(keys.leaves((await machine.cli("config", "--json")).json))

    machine.config.write_text(written)
    before = await everything()
    assert (await machine.cli("config", "set", key, new if isinstance(new, str) else json.dumps(new))).err == ""
    assert await value(machine, key) == new
    after = await everything()
    (place,) = [place for place in before | after if before.get(place) != after.get(place)]

    assert (await machine.cli("config", "unset", key)).code == 0
    if "<<" not in written:
        assert await everything() == {other: item for other, item in before.items() if other != place}


async def test_a_variable_does_not_outlast_an_edit_that_it_would_override(hermes):
    edited = await hermes.cli("config", "set", "discord.auto_thread", "true")
    assert "Removed DISCORD_AUTO_THREAD" in edited.err
    assert await value(hermes, "discord.auto_thread") is True

    hermes.environ["DISCORD_REACTIONS"] = "true"
    assert "DISCORD_REACTIONS overrides" in (await hermes.cli("config", "set", "discord.reactions", "false")).err


async def test_secrets_go_to_the_env_file(hermes):
    for key, text in (("GARAGE_API_KEY", "new"), ("DEEPSEEK_API_KEY", "it's\\"), ("slack.app_token", "xapp-new")):
        await hermes.cli("config", "set", key, text)
    assert [line for line in changed_lines(SAMPLE_ENV, hermes.env.read_text()) if line[0] == "+"] == [
        "+DEEPSEEK_API_KEY='it\\'s\\\\'",
        "+GARAGE_API_KEY=new   # the box in the garage",
        "+SLACK_APP_TOKEN=xapp-new",
    ]
    assert files.read_env(hermes.env)["DEEPSEEK_API_KEY"] == "it's\\"
    assert "in " + str(hermes.env) in (await hermes.cli("config", "set", "xai_api_key", "lower-case")).out
    assert hermes.config.read_text() == SAMPLE


@pytest.mark.parametrize(
    ("key", "text", "meant"),
    [
        ("model.default", "“gpt-5”", "gpt-5"),
        ("memory.owner", "‘[“telegram:1”, “slack:U2”]’", ["telegram:1", "slack:U2"]),
        ("agent.system_prompt", "“Yes” or “no”", "“Yes” or “no”"),
    ],
)
async def test_set_reads_quotes_that_a_web_page_curled(machine, key, text, meant):
    await machine.cli("config", "set", key, text)
    assert await value(machine, key) == meant


async def test_a_list_of_providers_is_set_and_unset_whole(machine):
    assert (await machine.cli("config", "set", "custom_providers", '[{"name": "a", "model": "b"}]')).err == ""
    assert await value(machine, "providers.a.model") == "b"
    assert (await machine.cli("config", "unset", "custom_providers")).code == 0
    assert machine.config.read_text() == ""


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("terminal.backend", "banana"),
        ("agent.max_turns", "1e999"),
        ("toolsets.7", "x"),
        ("a..b", "1"),
        ("toolsets", "[a"),
    ],
)
async def test_a_bad_value_is_refused_and_nothing_is_written(hermes, key, text):
    assert (await hermes.cli("config", "set", key, text)).code == 2
    assert hermes.config.read_text() == SAMPLE


async def test_edits_made_at_once_all_last(machine):
    await asyncio.gather(*(machine.process("config", "set", f"personalities.p{n}", "x") for n in range(4)))
    assert len(await value(machine, "personalities")) == 4


async def test_check_names_what_has_no_effect(machine):
    machine.config.write_text(
        "agent: {max_turn: 3}\nmax_turns: 4\ntelegram: {require_mentoin: false, reactions: true}\n"
        "platforms: {telegram: {reactions: false}}\nmodel: {api_key: '${NO_SUCH}'}\nwhatsapp: {x: 1}\nhooks:\n"
    )
    machine.env.write_text("TELEGRAM_ALOWED_USERS=1\nOPENROUTER_APIKEY=x\nGITHUB_TOKEN=y\nHERMES_QUIET=1\n")
    assert sorted(each["message"] for each in (await machine.cli("config", "check", "--json")).json["remarks"]) == [
        "HERMES_QUIET is a Hermes feature that Talaria lacks.",
        "OPENROUTER_APIKEY is unknown. Did you mean OPENROUTER_API_KEY?",
        "TELEGRAM_ALOWED_USERS is unknown. Did you mean TELEGRAM_ALLOWED_USERS?",
        "agent.max_turn is unknown. Did you mean agent.max_turns?",
        "max_turns is unknown. Did you mean agent.max_turns?",
        "model.api_key uses NO_SUCH, which is not set.",
        "telegram.reactions overrides platforms.telegram.reactions.",
        "telegram.require_mentoin is unknown. Did you mean platforms.telegram.require_mention?",
        "whatsapp is a Hermes feature that Talaria lacks.",
    ]


async def test_check_names_a_key_that_cannot_act_unless_it_asks_for_what_happens_anyway(machine):
    async def diagnostics(text):
        machine.config.write_text(text)
        return sorted(each["message"] for each in (await machine.cli("config", "check", "--json")).json["remarks"])

    assert (
        await diagnostics("security: {redact_secrets: true}\nmemory: {provider: ''}\ndiscord: {allowed_roles: 1}") == []
    )
    assert await diagnostics(
        "security: {redact_secrets: false}\nslack: {allowed_roles: 1}\nauxiliary: {moa_reference: {model: a}}"
    ) == [
        "auxiliary.moa_reference.model is a Hermes feature that Talaria lacks.",
        "security.redact_secrets is always true in Talaria.",
        "slack.allowed_roles has no effect, as slack has no such thing.",
    ]


async def test_check_names_a_toolset_or_a_service_that_does_not_exist(machine):
    machine.config.write_text(
        "toolsets: [hermes-cli, fiel, mcp, idle]\nagent: {disabled_toolsets: [termnal, tts]}\n"
        "mcp_servers: {idle: {enabled: false}}\nstt: {provider: elevenlabs}\n"
        "web: {backend: parallel, search_backend: ddgs, extract_backend: builtin}\n"
    )
    messages = {
        each["key"]: each["message"] for each in (await machine.cli("config", "check", "--json")).json["remarks"]
    }
    assert messages.keys() == {"toolsets[fiel]", "agent.disabled_toolsets[termnal]", "stt.provider", "web.backend"}
    assert messages["agent.disabled_toolsets[termnal]"].endswith("Did you mean terminal?")


async def test_check_names_a_value_or_a_place_in_which_a_setting_does_nothing(machine):
    machine.config.write_text(
        "platform_toolsets: {cron: [web]}\nslack: {reply_to_mode: all}\npersonalities: {cook: {tone: dry, stile: x}}\n"
        "display: {language: fr, skin: slat, platforms: {slack: {language: zh-TW}, console: {language: en-GB}}}\n"
        "moa: {presets: {usual: {max_tokens: 4096}, short: {max_tokens: 100}}}\nterminal: {docker_env: {DEBUG: true}}"
    )
    assert sorted(each["message"] for each in (await machine.cli("config", "check", "--json")).json["remarks"]) == [
        "display.language has no translation, so messages are in English.",
        "display.skin[slat] is unknown. Did you mean slate?",
        "moa.presets.short.max_tokens caps nothing. Use reference_max_tokens.",
        "personalities.cook.stile is unknown. Did you mean personalities.cook.style?",
        "platform_toolsets.cron is a Hermes feature that Talaria lacks.",
        "slack.reply_to_mode has no effect, as slack has no such thing.",
    ]
    assert await value(machine, "terminal.docker_env") == {"DEBUG": "true"}

    (profile := machine.home / "profiles/cook").mkdir(parents=True)
    (profile / "config.yaml").write_text("kanban: {machine_name: oven}")
    assert "kanban.machine_name is read only from" in (await machine.cli("-p", "cook", "config", "check")).out


async def test_false_and_off_mean_off_and_null_means_unset(machine):
    machine.config.write_text('streaming: {enabled: "false", transport: off, edit_interval: "2", cursor: null}\nagent:')
    streaming = await value(machine, "streaming")
    assert [streaming[key] for key in ("enabled", "transport", "edit_interval", "cursor")] == [False, "off", 2, " ▉"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.yaml", b"agent:\n  max_turns: 1\n x: 2\n", "line 3"),
        ("config.yaml", b"agent: {max_turns: 1}\nagent: {max_turns: 2}\n", "line 2: `agent` is given twice"),
        ("config.yaml", b"agent: {max_turns: many}", "agent.max_turns"),
        ("config.yaml", b"agent: {reasoning_effort: hgih}", "agent.reasoning_effort"),
        ("config.yaml", b"a: 1\nb: caf\xe9", "line 2: not UTF-8"),
        ("config.yaml", b"a: " + b"[a, " * 40 + b"]" * 40, "nested more than 32"),
        ("config.yaml", b"agent:\n\tmax_turns: 1", "line 2: a tab"),
        ("config.yaml", "agent:\n\xa0\xa0max_turns: 1".encode(), "line 2: a no-break"),
        ("config.yaml", "model:\n  default:\xa0a\n  provider: b".encode(), "line 2: a no-break"),
        ("config.yaml", b"a: &a [*a]", "alias inside itself"),
        ("config.yaml", b"#" * 2**21, "1 MB"),
        (".env", b"A=1\r\n\r\nTELEGRAM_BOT_TOKEN 123:secret\r\n", "line 3: expected NAME=value"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_bad_file_is_named_with_its_line_or_key(machine, name, content, cause):
    (machine.home / name).write_bytes(content)
    checked = await machine.cli("config", "check")
    assert checked.code == 1
    assert name in checked.out
    assert cause in checked.out


async def test_edit_saves_only_a_valid_file(hermes):
    hermes.environ["EDITOR"] = "sed -i s/docker$/banana/"
    refused = await hermes.cli("config", "edit")
    assert "terminal.backend" in refused.err
    assert "banana" in Path(refused.err.split()[-1].rstrip(".")).read_text()
    assert hermes.config.read_text() == SAMPLE

    hermes.environ["EDITOR"] = "sed -i s/docker$/local/"
    assert (await hermes.cli("config", "edit")).code == 0
    assert await value(hermes, "terminal.backend") == "local"


@pytest.mark.platforms("telegram")
async def test_an_edit_applies_at_the_next_message_and_a_broken_one_is_reported(world):
    ana = world.admin()
    world.model.will(say("One."), say("Two."), say("Three."), say("Four."))
    await world.cli("config", "set", "telegram.home_channel", ana.room.chat)
    await ana.asks("hi")
    await world.cli("config", "set", "model.default", "another")
    await ana.asks("hi")
    (world.home / "config.yaml").write_text("model:\n  default: third\n oops: 1\n")
    await ana.says("hi")
    await ana.sees("config.yaml, line 3")
    await ana.sees("Three.")
    (world.home / "config.yaml").unlink()
    await ana.says("hi")
    await ana.sees("last valid settings", "No such file")
    await ana.sees("Four.")
    assert [request.model for request in world.model.requests][-3:] == ["another"] * 3


@pytest.mark.parametrize("config", [None, SAMPLE, "kanban: {machine_name: '${HOME}'}"], ids=["none", "hermes", "named"])
async def test_kanban_list_imports_neither_pydantic_nor_aiohttp(machine, config):
    if config:
        machine.config.write_text(config)
    else:
        machine.config.unlink(missing_ok=True)
    machine.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    listed = await machine.process("kanban", "list")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in listed.err.splitlines()}
    assert listed.code == 0
    assert "sqlite3" in imported
    assert not imported & {"pydantic", "aiohttp", "ruamel"}


NAMES = st.sampled_from(["a", "b", "on", "1", "x.y", "老师"])
SCALARS = st.sampled_from(
    [0, 1.5, True, False, "", "off", "007", "a: b", "a, [b]", " # c", "it's", '"', "x\ny\n", "🙂"]
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=8
)


@settings(max_examples=300)
@given(st.dictionaries(NAMES, VALUES, max_size=4), st.data())
def test_an_edit_agrees_with_the_data_in_every_style(data, draws):
    style = {
        "default_flow_style": draws.draw(st.sampled_from([False, True, None])),
        "default_style": draws.draw(st.sampled_from([None, None, '"', "|"])),
        "indent": draws.draw(st.sampled_from([2, 4])),
        "line_break": draws.draw(st.sampled_from(["\n", "\r\n", "\r"])),
    }
    text = yaml.safe_dump(json.loads(json.dumps(data)), allow_unicode=True, **style)
    text = f"# above{style['line_break']}{text}# below"
    places = {leaf[:depth] for leaf, _ in keys.leaves(data) for depth in range(1, len(leaf) + 1)} | {("a",)}
    key = draws.draw(st.sampled_from(sorted(places)))
    for name in draws.draw(st.lists(NAMES, max_size=2)):
        if not isinstance(keys.get(data, key), list):
            key += (name,)
    new = draws.draw(st.none() | VALUES)

    edited = YamlDocument(text, Path("config.yaml")).put(key, new).text
    assert parse_yaml(edited, Path("config.yaml")) == keys.put(data, key, new)
    assert edited.startswith("# above")
    assert "# below" in edited


@pytest.mark.parametrize(
    ("before", "key", "new", "after"),
    [
        ("a: 1\nbc: 2\r\n", "a", None, "bc: 2\r\n"),
        ("? a\n: 1\n", "b", 2, "a: 1\nb: 2\n"),
        ("# only a comment", "a.b", 1, "# only a comment\na:\n  b: 1\n"),
        ("a: 1 # one\n\n# about b\nb: 2\n", "a", None, "\n# about b\nb: 2\n"),
        ("a:\n  x: 1\n\n# about b\nb: 2\n", "a.y", 2, "a:\n  x: 1\n  y: 2\n\n# about b\nb: 2\n"),
        ("a: # why\n  # x: 1\nb: 2\n", "a.x", 2, "a: # why\n  x: 2\n  # x: 1\nb: 2\n"),
        ("a: 1 # why\n", "a", ["x"], "a: # why\n  - x\n"),
        ("a: [1] # why\n", "a", [], "a: [] # why\n"),
        ("---\na:\n    l:\n    - x # ex\n", "a.l.1", "no", "---\na:\n    l:\n    - x # ex\n    - 'no'\n"),
        ("a: ~\nb: { c: 0123, d: Off }\ne: 1\n", "e", 2, "a: ~\nb: { c: 0123, d: Off }\ne: 2\n"),
        ("a: |\n  x\n\n  # data\n# note\nb: 1\n", "a", None, "# note\nb: 1\n"),
        ("a: >\n  x\n  y\n\nb: 1\n", "b", 2, "a: >\n  x\n  y\n\nb: 2\n"),
        ("a: &m x\nb: *m\n", "a", "z", "a: &m z\nb: *m\n"),
        ("a: &m x\nb: *m\n", "b", "z", "a: &m x\nb: z\n"),
    ],
)
def test_an_edit_keeps_the_comments_and_style_around_it(before, key, new, after):
    assert YamlDocument(before, Path("config.yaml")).put(keys.parse(key), new).text == after


def test_an_edit_that_would_change_another_value_is_refused():
    with pytest.raises(UserError, match="config edit"):
        YamlDocument("a: |\n  no final line break", Path("config.yaml")).put(("b",), 2)


ENV_LINES = ["A=1", "A='x' # why", 'export A = "x\\"y"', "A=", "B=2", "AA='a\nb'", "# A=3", "", "  "]


@given(
    st.lists(st.tuples(st.sampled_from(ENV_LINES), st.sampled_from(["\n", "\r\n"])).map("".join), max_size=5),
    st.none() | st.text("a '\"\\#=$\n字", min_size=1, max_size=6),
)
def test_an_edit_to_the_env_file_changes_one_variable(tmp_path, lines, new):
    (path := tmp_path / ".env").write_bytes("".join(lines).rstrip().encode())
    wanted = {name: value for name, value in (files.read_env(path) | {"A": new}).items() if value}
    assert files.parse_env(render_env_edit(path, {"A": new}), path) == wanted


async def test_get_and_moa_list_follow_the_files_and_variables(hermes):
    async def asked():
        presets = (await hermes.cli("moa", "list", "--json")).json
        return await value(hermes, "slack.reactions"), presets[1]["lacking_credentials"]

    assert await asked() == (True, [])
    assert not list(hermes.home.glob("run/*"))
    hermes.environ["SLACK_REACTIONS"] = "false"
    hermes.env.write_text(SAMPLE_ENV.replace("ANTHROPIC_API_KEY", "ANTHROPIC_API_KEX"))
    assert await asked() == (False, ["anthropic:claude-sonnet-4"])
    hermes.config.write_text("a: [")
    assert (await hermes.cli("moa", "list")).code == 78
