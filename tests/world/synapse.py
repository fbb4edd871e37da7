"""A real Synapse on loopback, which all the processes of one test run share.

It has no federation, no trusted key servers and no statistics. Its rate limits are the defaults, but for signing in.
Run as a program, this module keeps one running until the last process that uses it has ended.
"""

import fcntl
import functools
import hmac
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import httpx
import yaml

from core.storage import file_locks
from tests.world.host import find_program, free_port, skip_for_lack_of

PASSWORD = "correct-horse-7"
_REGISTRATION_SECRET = "only-for-these-tests"
_START_SECONDS = 100


class Synapse:
    """Makes accounts and rooms. Its calls block, because the tests set those up outside coroutines."""

    def __init__(self, port, in_use):
        self.url, self.name, self._in_use = f"http://127.0.0.1:{port}", f"localhost:{port}", in_use
        self._http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        admin = self.register(f"admin-{secrets.token_hex(4)}", admin=True)
        self._admin_token, self._set_up_tokens = admin["access_token"], {}
        self.exempt_from_rate_limits(admin["user_id"])

    def exempt_from_rate_limits(self, user):
        self.set_rate_limit(user, per_second=0, burst=0)

    def set_rate_limit(self, user, *, per_second, burst):
        limit = {"messages_per_second": per_second, "burst_count": burst}
        self.call(self._admin_token, "POST", f"/_synapse/admin/v1/users/{user}/override_ratelimit", limit)

    def call(self, token, method, path, body=None):
        path = path if path.startswith("/") else f"/_matrix/client/v3/{path}"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = self._http.request(method, quote(path, safe="/?=&"), json=body, headers=headers)
        assert response.status_code == 200, f"{method} {path}: {response.text}"
        return response.json()

    def register(self, localpart, name="", *, admin=False):
        """Return the new account's `user_id`, `device_id` and `access_token`."""
        nonce = self.call("", "GET", "/_synapse/admin/v1/register")["nonce"]
        signed = "\0".join((nonce, localpart, PASSWORD, "admin" if admin else "notadmin"))
        account = {"nonce": nonce, "username": localpart, "password": PASSWORD, "admin": admin}
        mac = hmac.digest(_REGISTRATION_SECRET.encode(), signed.encode(), "sha1").hex()
        return self.call("", "POST", "/_synapse/admin/v1/register", account | {"displayname": name, "mac": mac})

    def set_up(self, user, method, path, body=None):
        """Make rooms and memberships in a user's name. An admin does it, so it uses none of the user's rate limit."""
        if user not in self._set_up_tokens:
            answer = self.call(self._admin_token, "POST", f"/_synapse/admin/v1/users/{user}/login", {})
            self._set_up_tokens[user] = answer["access_token"]
        return self.call(self._set_up_tokens[user], method, path, body)


@functools.cache
def shared_synapse():
    if not find_program("synapse_homeserver"):
        skip_for_lack_of("Synapse")
    folder = Path(tempfile.gettempdir(), f"talaria-synapse-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}")
    in_use = file_locks.acquire(folder / "in-use")
    with file_locks.acquire(folder / "starting", exclusive=True):
        if not (folder / "port").exists():
            command = (sys.executable, "-m", "tests.world.synapse", folder)
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            keeper = subprocess.Popen(command, cwd=Path(__file__).parents[2], start_new_session=True, **quiet)
            deadline = time.monotonic() + _START_SECONDS
            while not (folder / "port").exists():
                assert keeper.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.05)
    return Synapse(int((folder / "port").read_text()), in_use)


def _write_config(folder, port):
    signing_in = {"per_second": 100, "burst_count": 100}
    config = {
        "server_name": f"localhost:{port}",  # so that ids hold two colons
        "listeners": [
            {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        ],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": f"ed25519 a_test {'A' * 43}",
        "macaroon_secret_key": secrets.token_hex(),
        "registration_shared_secret": _REGISTRATION_SECRET,
        "report_stats": False,
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "bcrypt_rounds": 4,
        "rc_login": {"address": signing_in},
        "log_config": str(folder / "log.yaml"),
        # Synapse takes a quarter of the slow tests' time. Talaria uses none of these parts of it.
        **{part: {"enabled": False} for part in ("presence", "push", "stats", "user_directory")},
        "enable_search": False,
        "send_federation": False,
        "gc_thresholds": [20_000, 10, 10],
    }
    (folder / "log.yaml").write_text(yaml.dump({"version": 1, "root": {"level": "ERROR"}}))
    (folder / "homeserver.yaml").write_text(yaml.dump(config))


def _keep_running(folder):
    _write_config(folder, port := free_port())
    command = (find_program("synapse_homeserver"), "--config-path", folder / "homeserver.yaml")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # its threads take turns, which costs less on one core
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
    while not _answers(port):
        if server.poll() is not None:
            return
        time.sleep(0.1)
    (folder / "draft").write_text(str(port))
    (folder / "draft").rename(folder / "port")
    with (folder / "in-use").open() as in_use:
        fcntl.flock(in_use, fcntl.LOCK_EX)
        server.kill()
        server.wait()
        shutil.rmtree(folder)


def _answers(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


if __name__ == "__main__":
    _keep_running(Path(sys.argv[1]))
