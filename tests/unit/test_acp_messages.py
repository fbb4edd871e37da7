"""Whatever a coding agent sends is read without an error, and into values that can be stored."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.acp import messages
from core.acp.known_agents import KNOWN_AGENTS, recognize

KEYS = "content text entries status cost amount currency cumulativeUsage totalTokens rawInput command locations path"
WORDS = st.sampled_from([*KEYS.split(), "options", "kind", "optionId", "USD", "in_progress", "\ud800"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)
UPDATES = st.sampled_from(["agent_message_chunk", "tool_call", "plan", "usage_update"])


@given(UPDATES, st.dictionaries(WORDS, VALUES, max_size=4))
def test_any_update_is_read(name, fields):
    params = {"update": {"sessionUpdate": name, **fields}, "toolCall": fields}
    request = messages.parse_line(json.dumps({"jsonrpc": "2.0", "method": "m", "params": params}).encode())
    for parsed in (messages.parse_update(request.params), messages.parse_permission_request(request.params).call):
        assert "\\ud800" not in repr(parsed) and "nan" not in repr(getattr(parsed, "total", ""))


@pytest.mark.parametrize(
    "line",
    [
        b"[]",
        b'{"id": 1, "result": {}}',
        b'{"jsonrpc": "2.0"}',
        b'{"jsonrpc": "2.0", "id": [], "result": 1}',
        b"[" * 10**5,
    ],
    ids=range(5),
)
def test_other_json_is_not_a_message(line):
    assert messages.parse_line(line) is None


def test_a_command_is_kept_whole_for_the_guard():
    command = f"echo {'x' * 50_000}; git push --force; echo {'x' * 50_000}"
    call = messages.parse_permission_request({"toolCall": {"rawInput": {"command": command, "note": command}}}).call
    assert call.arguments["command"] == command and len(call.arguments["note"]) <= messages.MAX_FIELD_LENGTH


def test_an_agent_is_known_by_its_program_or_its_package():
    assert recognize(["/opt/bin/opencode", "acp"]) is KNOWN_AGENTS["opencode"]
    assert recognize(["npx", "-y", "@agentclientprotocol/codex-acp@2.14.1"]) is KNOWN_AGENTS["codex-acp"]
    assert recognize(["/opt/opencode/bin/other"]) is None
