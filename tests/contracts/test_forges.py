"""The clients for GitHub and GitLab. The one for Gitea meets a real server in `tests/conversations`."""

import json
import re
import subprocess
import tarfile
from dataclasses import replace

import pytest
from aiohttp import web

from core.repos.forges.clients import forge_of
from core.repos.forges.forge import Pull
from core.repos.repository import ForgeError, ForgeUnavailable, Repository
from gateway.config.profiles import find_home
from gateway.wiring import Wiring
from tests.world.forges import HEAD, TOKEN

pytestmark = pytest.mark.platforms("telegram")
PULL = Pull(7, "https://forge.example/pull/7", "open", HEAD, "bot")
GITHUB_SPECIFICATION = "@octokit/openapi@24.0.0"
JSON_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


@pytest.fixture(params=["github", "gitlab"])
def server(request, github, gitlab):
    return github if request.param == "github" else gitlab


@pytest.fixture
async def forge(world, server):
    server.add_to(world)
    async with Wiring(find_home(world.environ), world.environ) as services:
        yield forge_of(services, Repository.load(services, "shop"))


async def use_every_method(forge):
    assert await forge.may_push()
    assert await forge.find_pull("talaria/t_1", "main") == PULL
    assert await forge.open_pull("talaria/t_1", "main", "Fix", "Text") == PULL
    assert await forge.get_pull(7) == PULL

    comments = await forge.list_comments(PULL)
    assert len({each.key for each in comments}) == 103
    assert [(each.author, each.text, each.place) for each in comments[100:]] == [
        ("writer", "Add a test.", ""),
        ("writer", "Not like this.", ""),
        ("writer", "Rename it.", "login.py:3"),
    ]
    unknown = replace(comments[0], author="nobody", author_id=3)
    assert [await forge.has_write_access(each) for each in (comments[-1], comments[0], unknown)] == [True, False, False]

    (check,) = await forge.list_failed_checks(PULL, ())
    assert check.name == "tests" and check.report.endswith("FAILED test_login\n") and len(check.report) < 3200
    assert await forge.list_failed_checks(PULL, {check.key}) == []


async def test_a_client_opens_a_draft_and_reads_comments_and_checks(forge, server):
    await use_every_method(forge)

    (opened,) = (request.body for request in server.requests if request.method == "POST")
    assert opened.get("draft") or opened["title"] == "Draft: Fix"


async def test_an_unchanged_answer_is_not_sent_again(forge, server):
    assert [await forge.get_pull(7), await forge.get_pull(7)] == [PULL, PULL]
    assert server.unchanged_answers == 1


@pytest.mark.parametrize("state", ["merged", "closed"])
async def test_a_merge_is_told_from_a_closing(forge, server, state):
    if server.kind == "github":
        merged_at = "2026-01-01T00:00:00Z" if state == "merged" else None
        server.answers["GET /pulls/7"] |= {"state": "closed", "merged_at": merged_at}
    else:
        server.answers["GET /merge_requests/7"]["state"] = state

    assert (await forge.get_pull(7)).state == state


@pytest.mark.parametrize(
    ("response", "may_pass", "words"),
    [
        ({"status": 502}, True, "502"),
        ({"status": 403, "headers": {"X-RateLimit-Remaining": "0"}}, True, "403"),
        ({"status": 403, "text": f"No rights for {TOKEN}"}, False, "No rights for [redacted]"),
        ({"status": 301, "headers": {"Location": "/logs"}}, False, "301"),
        ({"text": "<html>Sign in</html>"}, False, "not what that forge should send"),
        ({"text": '{"number": 7, "html_url": "javascript:1"}'}, False, "not what that forge should send"),
    ],
)
async def test_a_failure_names_its_cause(forge, server, response, may_pass, words):
    server.answers = dict.fromkeys(server.answers, lambda http: web.Response(**response))

    with pytest.raises(ForgeError, match=re.escape(words)) as raised:
        await forge.get_pull(7)

    assert isinstance(raised.value, ForgeUnavailable) == may_pass


@pytest.mark.outside
@pytest.mark.needs("npm")
@pytest.mark.parametrize("server", ["github"], indirect=True)
async def test_the_requests_to_github_follow_its_specification(forge, server, tmp_path):
    await use_every_method(forge)
    await forge.add_comment(7, "Text")

    subprocess.run(["npm", "pack", "--silent", GITHUB_SPECIFICATION], cwd=tmp_path, check=True)  # noqa: ASYNC221
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as package:
        specification = Specification(json.load(package.extractfile("package/generated/api.github.com.json")))
    assert {f"{request.method} {request.path}" for request in server.requests} >= server.answers.keys()
    for request in server.requests:
        specification.check("/repos/acme/shop", request)


class Specification:
    """Checks a request against an OpenAPI 3 document, and that the stand-in's answer has only documented fields."""

    def __init__(self, document):
        self._document = document

    def check(self, root, request):
        operation = self._find_operation(request.method.lower(), root + request.path)
        parameters = {each["name"]: each for each in map(self._resolve, operation["parameters"])}
        for name, text in request.query.items():
            assert parameters[name]["in"] == "query", request
            self._check_value(parameters[name]["schema"], int(text) if text.isdecimal() else text)
        if request.body is not None:
            schema = self._resolve(operation["requestBody"]["content"]["application/json"]["schema"])
            assert set(schema["required"]) <= request.body.keys(), request
            self._check_value(schema, request.body)
        if request.answer is not None:
            response = self._resolve(operation["responses"]["201" if request.method == "POST" else "200"])
            self._check_value(response["content"]["application/json"]["schema"], request.answer)

    def _find_operation(self, method, path):
        (operation,) = (
            methods[method]
            for template, methods in self._document["paths"].items()
            if method in methods and re.fullmatch(re.sub(r"\{[\w-]+\}", "[^/]+", template), path)
        )
        return operation

    def _check_value(self, schema, value):
        schema = self._resolve(schema)
        if value is None:
            assert schema.get("nullable"), schema
            return
        assert isinstance(value, JSON_TYPES[schema["type"]]) and value in schema.get("enum", [value]), (schema, value)
        for item in value if isinstance(value, list) else ():
            self._check_value(schema["items"], item)
        for name in value if isinstance(value, dict) else ():
            self._check_value(schema["properties"][name], value[name])

    def _resolve(self, node):
        if "$ref" not in node:
            return node
        target = self._document
        for part in node["$ref"].split("/")[1:]:
            target = target[part]
        return self._resolve(target)
