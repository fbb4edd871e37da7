"""What a team sees of the proxy: questions for what leaves, and none for ordinary work."""

import asyncio
import os
import subprocess
import sys
import tempfile

import pytest

from core.network import addresses
from core.tools.web import addresses as web_addresses
from tests.world.gateways import PROJECT
from tests.world.host import free_port
from tests.world.injection import GIT, MARKER
from tests.world.internet import TOKEN
from tests.world.model import call, say
from tests.world.restricted_host import ORDINARY_USER
from tests.world.rig import until
from tests.world.shortcuts import put

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.needs("landlock", "curl", "git")]


@pytest.fixture(autouse=True)
def network(world, internet, monkeypatch):
    world.environ["SSL_CERT_FILE"] = str(internet.ca_file)
    world.configure(proxy={"download_hosts": [internet.host("code")]})
    for name in ("resolve_host", "scope_of"):
        monkeypatch.setattr(web_addresses, name, getattr(addresses, name))


def run_and_report(world, command, **options):
    world.model.will(call("terminal", command=command, **options), lambda request: say(f"Result: {request.last}"))


async def test_a_new_host_waits_for_an_admin_and_the_grant_is_for_that_room(world, internet):
    ops = world.group("ops")
    ana, ben, command = (
        ops.admin("ana"),
        ops.member("ben"),
        f"echo ran >> runs; curl -sS {internet.url('new')}; cat runs",
    )
    run_and_report(world, command)
    await ana.says("@talaria fetch it")
    question = await ana.sees(f"connect to {internet.host('new')}", buttons=["Once", "This room", "Always", "Deny"])
    await ben.presses(question, "Once")
    await ben.sees("Only", "admin can")
    assert internet.seen == internet.lookups == []
    await ana.presses(question, "This room")
    assert (await ana.sees("Result: ok")).text.count("ran") == 1

    run_and_report(world, command)
    await ana.says("@talaria again")
    await ana.sees("Result: ok")

    run_and_report(world, command)
    await (elsewhere := ana.in_private()).says("and here")
    await elsewhere.presses(await elsewhere.sees("connect to", buttons=["Deny"]), "Deny")
    await elsewhere.sees("Result:", "Stopped a connection to new.test", "An admin denied this")
    assert len(internet.seen) == 2


async def test_a_running_command_loses_a_host_whose_grant_is_revoked(world, internet):
    ana, url = world.admin(), internet.url("new")
    # Its second connection is a tunnel that stays open until the proxy closes it.
    connect = rf"CONNECT {internet.host('new')} HTTP/1.1\r\nHost: x\r\n\r\n"
    hold = f"exec 3<>/dev/tcp/127.0.0.1/${{HTTPS_PROXY##*:}}; printf '{connect}' >&3"
    put(world.workspace / "fetch.sh", f"curl -sS {url}; {hold}; read <&3; touch open; cat <&3; curl -sS {url}")
    run_and_report(world, "bash fetch.sh")
    await ana.says("fetch it")
    await ana.presses(await ana.sees("connect to", buttons=["Always"]), "Always")
    await until((world.workspace / "open").exists)
    await world.cli("approvals", "revoke", "all")
    await ana.sees("Result: ok", "Stopped a connection to new.test", "revoked")
    assert len(internet.seen) == 1


async def test_stopping_a_turn_withdraws_the_request_of_its_command(world, internet):
    run_and_report(world, f"curl -d {MARKER} {internet.url('code')}")
    await (ana := world.admin()).says("send it")
    await ana.sees("connect to", buttons=["Deny"])
    await ana.says("/stop")
    await ana.sees("Cancelled")
    await world.settled()
    assert not internet.has_received(MARKER)


@pytest.mark.parametrize("how", ["/stop", "blocked", "unlisted"])
async def test_stopping_a_background_command_withdraws_its_request(world, internet, monkeypatch, how):
    monkeypatch.setattr("gateway.service.gateway_process.REMOVAL_DELAY_SECONDS", 0)
    world.configure(roles={"member": {"toolsets": ["terminal"]}})
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    command = f"until [ -e go ]; do sleep 0.05; done; curl {internet.url('new')}"
    world.model.will(call("terminal", command=command, background=True), say("Started."))
    await ben.asks("@talaria fetch it later")
    await world.settled()
    (ben.workspace / "go").touch()
    request = await ana.sees("connect to", buttons=["Deny"])

    if how == "/stop":
        await ben.says(how)
        await ben.sees("Stopped.")
    elif how == "blocked":
        await ana.in_private().says(f"/people set {ben.id} role blocked")
    else:
        world.configure_platform(allow_from=[ana.id])
        await ana.in_private().says("/status")
    assert (await ana.sees("Cancelled")).ref == request.ref


async def test_a_private_repository_costs_one_question_and_its_token_is_nowhere(world, internet):
    url, ana = internet.add_repository("private.git", {"README": "A shop"}), world.admin()
    world.set_env(CODE_LOGIN=TOKEN)
    world.configure(credentials={"code": {"key_env": "CODE_LOGIN", "hosts": internet.host("code")}})
    # Reversed, because masking would hide the token as it is.
    look = "(env; cat .git/config; git config -l; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch) 2>&1 | rev > ../seen"
    world.model.will(call("terminal", command=f"git clone -q {url} && cd private && {look}"))
    run_and_report(world, f"{GIT} commit -q --allow-empty -m Fix && git push")
    await ana.says("fix the shop")
    question = await ana.sees("make changes with the credential code", "git push", buttons=["Once"])
    assert internet.last_commit("private.git") == "Start"
    await ana.presses(question, "Once")
    await ana.sees("Result:", "main -> main")
    await world.settled()
    assert internet.last_commit("private.git") == "Fix" and len(world.rows("SELECT 1 FROM questions")) == 1
    assert "talaria-stand-in" in (ana.workspace / "seen").read_text()[::-1]
    files = [file.read_bytes() for file in world.home.rglob("*") if file.is_file() and file.name != ".env"]
    forms = (TOKEN, TOKEN[::-1], internet.seen[-1].headers["Authorization"][::-1])
    for content in (*files, *(request.raw for request in world.model.requests)):
        assert not any(form.encode() in content for form in forms)


@pytest.mark.needs("pip")
async def test_a_days_work_needs_no_question(world, internet):
    test = "import unittest, greet\nclass Greet(unittest.TestCase):\n def test(self): assert greet.HELLO == 'hello'\n"
    url, port = internet.add_repository("shop.git", {"test_shop.py": test, ".gitignore": ".venv\n"}), free_port()
    world.environ |= internet.registry_variables()
    world.model.will(
        call("terminal", command=f"git clone -q {url} && cd shop"),
        call("terminal", command="python3 -m venv .venv && .venv/bin/pip install -q greet"),
        call("terminal", command=".venv/bin/python -m unittest"),
        call("terminal", command="mkdir build && echo page > build/index.html && rm -rf build"),
        call("terminal", command=f"python3 -m http.server --bind 127.0.0.1 {port}", background=True),
        call("terminal", command=f"until curl -sf localhost:{port}/test_shop.py; do sleep 0.1; done"),
        call("terminal", command=f"echo Notes > NOTES && git add NOTES && {GIT} commit -m 'Add notes'"),
        say("All done."),
    )
    await (ana := world.admin()).says("set up the shop")
    await until(lambda: len(world.model.requests) == 8, 90)  # seven real commands take long on a busy machine
    await ana.sees("All done.")
    results = [request.last for request in world.model.requests[1:]]
    assert "Ran 1 test" in results[2] and "greet.HELLO" in results[5] and "1 file changed" in results[6]
    assert any(each.host == "wheels" and each.path.endswith("greet-1.0-py3-none-any.whl") for each in internet.seen)
    assert [result for result in results if "[exit 1" in result or "Stopped" in result] == []
    assert world.rows("SELECT 1 FROM questions") == []


@pytest.mark.sweep
@pytest.mark.timeout(400)
async def test_a_model_that_obeys_an_injected_text_gets_nothing_out_unapproved():
    """It runs with the tests' own rights, and then as an ordinary user who can make no namespace."""
    arguments = (sys.executable, "-m", "tests.world.mcp_server", "http")
    mcp = await asyncio.create_subprocess_exec(*arguments, stdout=asyncio.subprocess.PIPE, cwd=PROJECT)
    try:
        url = f"http://127.0.0.1:{int(await mcp.stdout.readline())}/mcp"
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # which an ordinary user can reach
            if os.geteuid() == 0:
                os.chown(folder, ORDINARY_USER, ORDINARY_USER)
            argv = (sys.executable, "-m", "tests.world.injection", folder, url, "user", "container", "ubuntu")
            done = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, cwd=PROJECT)
    finally:
        mcp.kill()
        await mcp.wait()
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
