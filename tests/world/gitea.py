"""A real Gitea server on loopback, in a temporary folder."""

import asyncio
import base64
import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from tests.world.host import find_program, free_port

_PASSWORD = "a-long-password"
_SETTINGS = """\
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$50
DISABLE_GIT_HOOKS = true
[oauth2]
ENABLED = false
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[queue]
TYPE = channel
[log]
LEVEL = warn
"""


class Gitea:
    """It has the organization `acme`, which `owner` owns, and the accounts `bot`, `writer` and `reader`."""

    def __enter__(self):
        self._folder, port = Path(tempfile.mkdtemp(prefix="talaria-gitea-")), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._numbers = itertools.count(1)
        self.url = f"http://127.0.0.1:{port}"
        (self._folder / "app.ini").write_text(_SETTINGS.format(port=port))
        for path in (self._folder, self._folder / "app.ini") if self._user else ():
            shutil.chown(path, self._user)
        self._process = self._start("web")
        self._client = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        try:
            self._wait_until_up()
            self._add_accounts()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._client.close()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def call(self, user, method, path, /, **fields):
        """Make an API call as a user, and return its JSON."""
        response = self._client.request(method, path, auth=(user, _PASSWORD), json=fields or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def new_repository(self, bot_access="write"):
        return GiteaRepository(self, f"shop{next(self._numbers)}", bot_access)

    def _start(self, *words):
        line = [find_program("gitea"), "--work-path", self._folder, "--config", self._folder / "app.ini", *words]
        variables = {"PATH": os.defpath, "HOME": str(self._folder), "USER": self._user or "gitea"}
        with (self._folder / "output").open("a") as log:
            return subprocess.Popen(line, user=self._user, cwd=self._folder, env=variables, stdout=log, stderr=log)

    def _wait_until_up(self):
        while self._process.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if self._client.get("/version").is_success:
                    return
            time.sleep(0.05)
        raise AssertionError((self._folder / "output").read_text())

    def _add_accounts(self):
        options = ("--username", "owner", "--password", _PASSWORD, "--email", "owner@example.com", "--admin")
        assert self._start("admin", "user", "create", *options).wait() == 0, (self._folder / "output").read_text()
        for name in ("bot", "writer", "reader"):
            account = {"username": name, "email": f"{name}@example.com", "password": _PASSWORD}
            self.call("owner", "POST", "/admin/users", must_change_password=False, **account)
        self.call("owner", "POST", "/orgs", username="acme")
        scopes = ["write:repository", "write:issue"]
        self.token = self.call("bot", "POST", "/users/bot/tokens", name="talaria", scopes=scopes)["sha1"]


class GiteaRepository:
    """A private repository with one commit on `main`."""

    def __init__(self, server, name, bot_access):
        self.server, self.path = server, f"acme/{name}"
        self.url = f"{server.url}/{self.path}"
        server.call("owner", "POST", "/orgs/acme/repos", name=name, private=True, auto_init=True, default_branch="main")
        for user, access in (("bot", bot_access), ("writer", "write"), ("reader", "read")):
            self.call("owner", "PUT", f"/collaborators/{user}", permission=access)

    def call(self, user, method, path, /, **fields):
        return self.server.call(user, method, f"/repos/{self.path}{path}", **fields)

    def add_to(self, world, **options):
        """Name it `shop` in a world's settings."""
        world.set_env(SHOP_FORGE=self.server.token)
        world.configure(repos={"shop": {"url": self.url, "forge": "gitea", "token_env": "SHOP_FORGE"} | options})

    def send_events_to(self, url, secret, events=("issues", "pull_request", "status")):
        config = {"url": url, "content_type": "json", "secret": secret}
        self.call("owner", "POST", "/hooks", type="gitea", active=True, events=events, config=config)

    async def merge(self, number):
        """Mark a draft as ready, and merge it once Gitea has found that it has no conflicts."""
        self.call("writer", "PATCH", f"/pulls/{number}", title="Ready")
        while not self.call("writer", "GET", f"/pulls/{number}")["mergeable"]:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        self.call("writer", "POST", f"/pulls/{number}/merge", Do="squash")

    def pulls(self):
        return self.call("owner", "GET", "/pulls?state=all")

    def branches(self):
        return {each["name"]: each["commit"]["id"] for each in self.call("owner", "GET", "/branches")}

    def commits(self, branch):
        """Return a branch's commits, oldest first."""
        found = self.call("owner", "GET", f"/commits?sha={branch}&stat=false&files=false&verification=false")
        return [each["commit"] for each in reversed(found)]

    def read(self, branch, name):
        return base64.b64decode(self.call("owner", "GET", f"/contents/{name}?ref={branch}")["content"]).decode()

    def write(self, branch, name, text):
        content = base64.b64encode(text.encode()).decode()
        self.call("writer", "POST", f"/contents/{name}", branch=branch, content=content, message=f"Add {name}")


@pytest.fixture(scope="session")
def gitea():
    with Gitea() as server:
        yield server
