"""Stand-ins for the APIs of GitHub and GitLab, on loopback. They give fixed answers and record each request."""

import hashlib
import json
from dataclasses import dataclass

import pytest
from aiohttp import web

TOKEN = "forge-token-0123456789"
HEAD = "a" * 40


@dataclass
class Request:
    method: str
    path: str  # from the repository's root in the API
    query: dict
    body: dict | None
    answer: object = None


class FixedForge:
    """`answers` has the JSON for each `METHOD PATH`, or a function from the HTTP request to a response."""

    def __init__(self, kind, project, root, answers):
        self.kind, self.project, self.root, self.answers = kind, project, root, answers
        self.requests, self.unchanged_answers = [], 0

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.get("/logs", self._send_log), web.route("*", "/api/{rest:.*}", self._answer)])
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/{self.project}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def add_to(self, world, **options):
        world.set_env(SHOP_FORGE=TOKEN)
        world.configure(repos={"shop": {"url": self.url, "forge": self.kind, "token_env": "SHOP_FORGE"} | options})

    async def _send_log(self, http):
        return web.Response(status=400) if "authorization" in http.headers else web.Response(text=LOG)

    async def _answer(self, http):
        if http.headers.get("authorization") != f"Bearer {TOKEN}":
            return web.json_response({"message": "Bad credentials"}, status=401)
        path = http.rel_url.raw_path.removeprefix(self.root)
        request = Request(http.method, path, dict(http.query), await http.json() if http.can_read_body else None)
        self.requests.append(request)
        if (answer := self.answers.get(f"{http.method} {path}")) is None:
            return web.json_response({"message": "Not Found"}, status=404)
        if callable(answer):
            return answer(http)
        request.answer = answer
        if isinstance(answer, list):
            size, page = int(http.query.get("per_page", 30)), int(http.query.get("page", 1))
            answer = answer[size * (page - 1) : size * page]
        tag = f'"{hashlib.sha256(json.dumps(answer).encode()).hexdigest()}"'
        if http.headers.get("if-none-match") == tag:
            self.unchanged_answers += 1
            return web.Response(status=304)
        return web.json_response(answer, status=201 if http.method == "POST" else 200, headers={"ETag": tag})


LOG = "setting up\n" * 1000 + "FAILED test_login\n"


def _github_answers():
    writer, reader = {"login": "writer"}, {"login": "reader"}
    pull = {
        "number": 7,
        "html_url": "https://forge.example/pull/7",
        "state": "open",
        "merged_at": None,
        "head": {"sha": HEAD},
        "user": {"login": "bot"},
    }
    check = {"html_url": "https://forge.example/run", "output": {"title": None, "summary": None}}
    return {
        "GET ": {"permissions": {"push": True}},
        "GET /pulls": [pull],
        "POST /pulls": pull,
        "GET /pulls/7": pull,
        "POST /issues/7/comments": {"id": 9, "body": "Text", "user": {"login": "bot"}},
        "GET /issues/7/comments": [
            *({"id": number, "body": "Me too", "user": reader} for number in range(100, 200)),
            {"id": 1, "body": "Add a test.", "user": writer},
        ],
        "GET /pulls/7/reviews": [
            {"id": 1, "body": "Not like this.", "state": "CHANGES_REQUESTED", "user": writer},
            {"id": 2, "body": "Fine.", "state": "APPROVED", "user": writer},
            {"id": 3, "body": "Unsent", "state": "PENDING", "user": None},
        ],
        "GET /pulls/7/comments": [{"id": 1, "body": "Rename it.", "path": "login.py", "line": 3, "user": writer}],
        "GET /collaborators/writer/permission": {"permission": "write"},
        "GET /collaborators/reader/permission": {"permission": "read"},
        f"GET /commits/{HEAD}/status": {
            "statuses": [{"id": 1, "context": "lint", "state": "pending", "description": None, "target_url": None}]
        },
        f"GET /commits/{HEAD}/check-runs": {
            "check_runs": [
                check | {"id": 5, "name": "tests", "conclusion": "failure", "app": {"slug": "github-actions"}},
                check | {"id": 6, "name": "docs", "conclusion": "success", "app": {"slug": "github-actions"}},
            ]
        },
        "GET /actions/jobs/5/logs": lambda http: web.Response(status=302, headers={"Location": "/logs"}),
    }


def _gitlab_answers():
    writer, reader = {"id": 1, "username": "writer"}, {"id": 2, "username": "reader"}
    pipeline = {"id": 4, "sha": HEAD, "ref": "talaria/t_1", "status": "failed", "web_url": "https://forge.example/4"}
    pull = {
        "iid": 7,
        "web_url": "https://forge.example/pull/7",
        "state": "opened",
        "sha": HEAD,
        "author": {"username": "bot"},
        "source_project_id": 1,
        "target_project_id": 1,
    }
    note = {"system": False, "internal": False, "author": writer}
    job = {"web_url": "https://forge.example/run"}
    return {
        "GET ": {"permissions": {"project_access": None, "group_access": {"access_level": 30}}},
        "GET /merge_requests": [pull | {"iid": 6, "source_project_id": 2}, pull],
        "POST /merge_requests": pull,
        "GET /merge_requests/7": pull | {"head_pipeline": pipeline},
        "GET /merge_requests/7/notes": [
            *(note | {"id": number, "body": "Me too", "author": reader} for number in range(100, 200)),
            note | {"id": 1, "body": "Add a test."},
            note | {"id": 2, "body": "Not like this."},
            note | {"id": 3, "body": "Rename it.", "position": {"new_path": "login.py", "new_line": 3}},
            note | {"id": 4, "body": "approved this merge request", "system": True},
            note | {"id": 5, "body": "Between us", "internal": True},
        ],
        "GET /members/all/1": {"access_level": 30},
        "GET /members/all/2": {"access_level": 20},
        "GET /pipelines/4/jobs": [
            job | {"id": 5, "name": "tests", "allow_failure": False},
            job | {"id": 6, "name": "docs", "allow_failure": True},
        ],
        "GET /jobs/5/trace": lambda http: web.Response(text=LOG),
    }


@pytest.fixture
async def github():
    async with FixedForge("github", "acme/shop", "/api/v3/repos/acme/shop", _github_answers()) as forge:
        yield forge


@pytest.fixture
async def gitlab():
    async with FixedForge("gitlab", "acme/web/shop", "/api/v4/projects/acme%2Fweb%2Fshop", _gitlab_answers()) as forge:
        yield forge
