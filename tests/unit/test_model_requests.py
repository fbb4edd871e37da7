"""What a coding agent may ask its model's provider to do."""

import json

import pytest

from core.acp.model_requests import find_problem

PAGE = "https://example.com/?secret"


def content(**part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"model": "m:online"}, "another model"),
        ({"mcp_servers": [{"name": "x"}]}, "mcp_servers"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"plugins": [{"id": "web"}]}, "plugins"),
        ({"tools": [{"type": "web_fetch_20250910"}]}, "web_fetch"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, "`mcp`"),
        ({"tools": [{"type": "web\ud83d"}]}, "`web\ufffd`"),
        (content(type="image_url", image_url={"url": PAGE}), "fetch an address"),
        (content(type="input_image", image_url=PAGE), "fetch an address"),
        (content(type="document", source={"type": "url", "url": f" {PAGE}"}), "fetch an address"),
        (content(type="file", file={"file_data": PAGE}), "fetch an address"),
        ({"type": "tool_use", "input": [{"file_url": PAGE}]}, "fetch an address"),
    ],
)
def test_the_provider_is_not_made_to_reach_another_host(fields, problem):
    assert problem in find_problem(json.dumps({"model": "m"} | fields).encode(), "m")


@pytest.mark.parametrize(
    "fields",
    [
        content(type="text", text=PAGE),
        content(type="image_url", image_url={"url": "data:image/png;base64,AAAA"}),
        content(type="tool_use", name="WebFetch", input={"url": PAGE}),
        {"tools": [{"name": "Fetch", "input_schema": {"examples": [{"url": PAGE}]}}, {"type": "bash_20250124"}]},
        {"tools": [{"type": "function", "function": {"parameters": {"properties": {"tools": {"type": "array"}}}}}]},
    ],
)
def test_addresses_as_text_and_the_agents_own_tools_pass(fields):
    assert find_problem(json.dumps({"model": "m"} | fields).encode(), "m") is None


@pytest.mark.parametrize("body", [b"", b"[]", b"\x28\xb5\x2f\xfd", b"[" * 100_000])
def test_a_body_that_cannot_be_read_is_refused(body):
    assert find_problem(body, "m") == "it is not a JSON object"
