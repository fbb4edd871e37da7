"""Real programs in the sandbox reach servers on loopback through the proxy."""

import asyncio
import base64
import os
from pathlib import Path

import pytest
from aiohttp import web

from core.approvals.approvals import Approvals
from core.base.errors import UserError
from core.network import allowance
from core.network.policy import Policy
from core.tools import terminal
from tests.world.host import find_program
from tests.world.internet import GIT_IDENTITY, METADATA, PRIVATE, TOKEN
from tests.world.rig import until
from tests.world.tool_rig import ANA, BEN, ToolRig

pytestmark = pytest.mark.needs("landlock", "curl", "git")

COMMIT = f"git {' '.join(GIT_IDENTITY)} commit -q --allow-empty -m"


class Admin:
    """Stands in for the approval requests. It allows the rights in `allows`, once `think` has returned."""

    def __init__(self):
        self.asked, self.allows = [], set()

    async def think(self):
        await asyncio.sleep(0)

    async def request(self, _ctx, right):
        self.asked.append(right.key)
        await self.think()
        if right.key not in self.allows:
            raise UserError("An admin denied this.")


@pytest.fixture
def admin(monkeypatch):
    admin = Admin()
    monkeypatch.setattr(Approvals, "request_while_running", admin.request)
    return admin


@pytest.fixture
async def rig(tmp_path, internet, admin):
    config = {"proxy": {"download_hosts": [internet.host("code"), internet.host("code", "http")]}}
    async with ToolRig(tmp_path, config, {"SSL_CERT_FILE": str(internet.ca_file)}) as rig:
        yield rig


async def set_environment(rig, **variables):
    rig.environ |= variables
    await rig.restart()


async def add_credential(rig, internet, **options):
    (rig.home / ".env").write_text(f"CODE_LOGIN={TOKEN}\n")
    rig.configure(credentials={"code": {"key_env": "CODE_LOGIN", "hosts": [internet.host("code")], **options}})
    await rig.restart()


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_a_download_host_gives_and_does_not_take(rig, internet, admin, scheme):
    agent, url = await rig.agent(), internet.url("code", scheme)
    assert await agent.sh(f"curl -sS {url}/a {url}/b -H 'Host: other.test'") == "okok"
    assert [each.host for each in internet.seen] == ["code", "code"] and admin.asked == []
    uploads = (
        *("-d MARKER URL/a", "-X GET -d MARKER URL/a", "-X DELETE URL/MARKER", "-T - URL/a <<< MARKER"),
        *("-H 'X-HTTP-Method-Override: PUT' URL/MARKER", "-d MARKER URL/a/git-upload-pack"),
        "-d 0000 'URL/a/git-upload-pack?content=MARKER&/git-upload-pack'",
        """-d '{"operation": "upload", "objects": ["MARKER"]}' URL/info/lfs/objects/batch""",
    )
    script = "; ".join(f"curl -so /dev/null -w '%{{http_code}} ' {each.replace('URL', url)}" for each in uploads)
    result = await agent.sh(script)
    assert result.startswith("403 " * len(uploads)) and not internet.has_received("MARKER")
    right = f"host:{internet.host('code', scheme)}"
    assert "Stopped the upload POST code.test" in result and f'access=["{right}"]' in result
    assert admin.asked == [right]
    admin.allows = {right}
    assert await agent.sh(f"head -c 3000000 /dev/zero | curl -sS -T - {url}/a") == "ok"
    assert len(internet.seen[-1].body) == 3_000_000


async def test_a_download_tells_its_host_only_what_to_download(rig, internet, admin):
    agent, url, commit = await rig.agent(), internet.url("code"), "a" * 40
    names = "User-Agent Referer Cookie Accept Accept-Encoding Range If-None-Match Content-Type Private-Token X-MARKER"
    headers = " ".join(f"-H '{name}: MARKER'" for name in names.split())
    lines = ("command=ls-refs", "agent=MARKER", "ref-prefix refs/heads/MARKER", f"want {commit} MARKER ofs-delta")
    fetch = "".join(f"{len(line) + 4:04x}{line}" for line in lines)
    files = (
        f'{{"operation": "download", "ref": "MARKER", "objects": [{{"oid": "{"a" * 64}", "size": 1, "MARKER": 1}}]}}'
    )
    for options in (url, f"-d '{fetch}' {url}/a/git-upload-pack", f"-d '{files}' {url}/info/lfs/objects/batch"):
        assert await agent.sh(f"curl -sS {headers} {options}") == "ok"
    assert admin.asked == [] and f"want {commit} ofs-delta".encode() in internet.seen[1].body
    for options in (
        *(f"{url}/a?q=MARKER", f"--path-as-is {url}/MARKER/../a", f"{url}/{'MARKER' * 70}", f"-u MARKER:a {url}"),
        *(f"-d '0013want-ref MARKER' {url}/a/git-upload-pack", f"-d '000fhave MARKER' {url}/a/git-upload-pack"),
        f"""-d '{{"MARKER": []}}' {url}/-/npm/v1/security/advisories/bulk""",
    ):
        assert "needs an admin's approval" in await agent.sh(f"curl -sS {options}")
    assert len(internet.seen) == 3 and not internet.has_received("MARKER")
    admin.allows = {f"host:{internet.host('code')}"}
    await agent.sh(f"curl -sS {url}/a?q=MARKER")
    assert internet.has_received("MARKER")


async def test_an_audience_may_ask_for_only_so_many_addresses_that_do_not_exist(rig, internet, admin, monkeypatch):
    async def not_found(_):
        return web.Response(status=404, text="no")

    monkeypatch.setattr(allowance, "MAX_MISSED_BYTES", 70)
    internet.pages |= {f"code/missing/{number}": not_found for number in range(5)}
    ana, ben, url = await rig.agent(ANA), await rig.agent(BEN), internet.url("code")
    assert await ana.sh(f"curl -s '{url}/there/[1-9]' '{url}/missing/[0-2]'") == "ok" * 9 + "no" * 3
    assert "too many addresses that do not exist" in await ana.sh(f"curl -s {url}/missing/3")
    assert not internet.has_received("missing/3")
    assert await ben.sh(f"curl -s {url}/missing/4") == "no"


async def test_git_clones_and_fetches_unasked_and_cannot_push(rig, internet, admin):
    agent, url = await rig.agent(), internet.add_repository("shop.git", {"README": "A shop"})
    clones = f"git clone -q {url} && git -c protocol.version=0 clone -q --depth 1 {url} old"
    assert await agent.sh(f"{clones} && cd shop && git fetch && git fetch -q origin main && cat README") == "A shop"
    assert admin.asked == []
    assert "Stopped the upload POST" in await agent.sh(f"{COMMIT} Change && git push")
    assert internet.last_commit("shop.git") == "Start"


async def test_a_new_host_is_not_even_looked_up_until_it_is_allowed(rig, internet, admin):
    agent = await rig.agent()
    result = await agent.sh(f"curl -sS {internet.url('marker')}; curl -sS {internet.url('second')}")
    assert f"Stopped a connection to {internet.host('marker')}" in result and "An admin denied this" in result
    assert internet.lookups == internet.seen == [] and len(admin.asked) == 1


async def test_a_command_waits_for_the_admin_past_its_own_timeout(rig, internet, admin, skip_ahead):
    async def think_for_long():
        skip_ahead(11)
        await asyncio.sleep(0.05)  # the command's timer is overdue, so it fires first

    admin.allows, admin.think = {f"host:{internet.host('new')}"}, think_for_long
    agent, url = await rig.agent(), internet.url("new")
    assert await agent.sh(f"curl -sS {url} & curl -sS -d a {url}; wait", timeout=10) == "okok"
    assert len(admin.asked) == 1


async def test_a_program_that_gave_up_on_a_slow_proxy_is_not_blamed_for_its_certificates(rig, internet, monkeypatch):
    route = Policy.route

    async def route_once_it_has_given_up(policy, endpoint):
        (rig.workspace / "asked").touch()
        await until((rig.workspace / "gone").exists)
        return await route(policy, endpoint)

    monkeypatch.setattr(Policy, "route", route_once_it_has_given_up)
    fetch, give_up = f"curl -sS {internet.url('code')}", "until [ -e asked ]; do sleep 0.02; done; kill $!; wait $!"
    result = await (await rig.agent()).sh(f"{fetch} & {give_up} 2>/dev/null; touch gone; {fetch}")
    assert result.endswith("ok"), result


async def test_a_request_whose_program_gave_up_is_not_sent_late(rig, internet, admin, monkeypatch):
    ended, wait = asyncio.Event(), terminal._wait_without_counting_approvals

    async def wait_and_note_the_end(*arguments):
        await wait(*arguments)
        ended.set()

    async def think_until_the_command_has_ended():
        (rig.workspace / "asked").touch()
        await ended.wait()

    monkeypatch.setattr(terminal, "_wait_without_counting_approvals", wait_and_note_the_end)
    admin.allows, admin.think = {f"host:{internet.host('code')}"}, think_until_the_command_has_ended
    give_up = "until [ -e asked ]; do sleep 0.02; done; kill $!; wait $!"
    result = await (await rig.agent()).sh(f"curl -sS -d MARKER {internet.url('code')} & {give_up}")
    assert "Run it again" in result and not internet.has_received("MARKER")


async def test_an_allowed_name_does_not_open_the_address_behind_it(rig, internet, admin):
    port = internet.ports["http"]
    admin.allows = {f"host:{name}.test:{port}" for name in ("inner", "loop", "metadata")}
    agent = await rig.agent()
    for host in ("inner.test", "loop.test", "host.talaria.internal", f"[::ffff:{PRIVATE}]"):
        assert "needs an admin's approval" in await agent.sh(f"curl -sS http://{host}:{port}")
    assert {f"host:{PRIVATE}:{port}", f"service:{port}"} <= set(admin.asked)
    admin.allows |= {f"host:{METADATA}:{port}", f"service:{port}", f"host:{PRIVATE}:{port}"}
    for host in ("metadata.test", METADATA):
        assert "no approval opens" in await agent.sh(f"curl -sS http://{host}:{port}")
    assert internet.seen == []
    assert await agent.sh(f"curl -sS http://inner.test:{port} http://host.talaria.internal:{port}") == "okok"
    rig.configure(proxy={"upstream_deny_cidrs": [f"{PRIVATE}/32"]})
    assert "no approval opens" in await (await rig.agent()).sh(f"curl -sS http://inner.test:{port}")


async def test_the_settings_open_hosts_and_only_an_exact_name_may_be_private(rig, internet, admin):
    rig.configure(proxy={"extra_allowed_hosts": ["*", internet.host("inner")]})
    agent = await rig.agent()
    assert await agent.sh(f"curl -sS -d a {internet.url('new')} {internet.url('inner')}") == "okok"
    assert "is private" in await agent.sh(f"curl -sS {internet.url('loop')}")


async def test_a_host_with_a_bad_certificate_gets_nothing(rig, internet):
    del rig.environ["SSL_CERT_FILE"]
    await add_credential(rig, internet)
    result = await (await rig.agent()).sh(f'curl -k -H "Authorization: Bearer $CODE_LOGIN" {internet.url("code")}')
    assert "certificate verify failed" in result and internet.seen == []


async def test_a_private_repository_is_cloned_unasked_and_a_push_asks_once(rig, internet, admin):
    await add_credential(rig, internet)
    agent, url = await rig.agent(), internet.add_repository("private.git", {"README": "A shop"})
    assert await agent.sh(f"git clone -q {url} && cd private && cat README") == "A shop"
    assert admin.asked == []
    assert "a write with a credential" in await agent.sh(f"{COMMIT} Change && git push")
    admin.asked, admin.allows = [], {"credential:code"}
    await agent.sh(f"head -c 2000000 /dev/urandom > big && git add big && {COMMIT} Big && git push")
    assert internet.last_commit("private.git") == "Big" and admin.asked == ["credential:code"]


async def test_a_secret_goes_only_to_its_hosts_and_only_as_a_login(rig, internet, admin):
    rig.configure(proxy={"download_hosts": [internet.host("other"), internet.host("code", "http")]})
    await add_credential(rig, internet, hosts=[internet.host("code"), internet.host("code", "http")])
    agent, url, login = await rig.agent(), internet.url("code"), '-H "Authorization: Bearer $CODE_LOGIN"'
    admin.allows = {
        f"host:{host}" for host in (internet.host("other"), *(internet.host("code", s) for s in internet.ports))
    }
    await agent.sh(f"curl {login} {internet.url('other')} {internet.url('code', 'http')}")
    await agent.sh(f'curl -A "$CODE_LOGIN" "{url}/?q=$CODE_LOGIN"')
    assert len(internet.seen) == 3 and not internet.has_received(TOKEN)
    await agent.sh(f'curl {login} {url}; curl -H "X-Api-Key: $CODE_LOGIN" {url}; curl -u "$CODE_LOGIN:" {url}')
    bearer, key, basic = (each.headers for each in internet.seen[3:])
    assert (bearer["authorization"], key["x-api-key"]) == (f"Bearer {TOKEN}", TOKEN)
    assert base64.b64decode(basic["authorization"].split()[1]).decode() == f"{TOKEN}:"
    admin.allows = {"credential:code"}
    assert "Stopped the upload" in await agent.sh(f"curl {login} -H 'Private-Token: someone-elses' -d a {url}")


@pytest.mark.parametrize("login", ['-H "Authorization: Bearer $CODE_LOGIN"', '-u "a:$CODE_LOGIN"'])
async def test_a_host_that_repeats_the_secret_does_not_show_it(rig, internet, login):
    async def in_body(request):
        response = web.StreamResponse(headers={"Set-Cookie": "session=1"})
        await response.prepare(request)
        for character in request.headers["Authorization"]:
            await response.write(character.encode())
        return response

    async def in_header(request):
        return web.Response(headers={"X-Seen": request.headers["Authorization"]})

    internet.pages |= {"code/body": in_body, "code/header": in_header}
    await add_credential(rig, internet)
    for page in ("body", "header"):
        result = await (await rig.agent()).sh(f"curl -si {login} {internet.url('code')}/{page}")
        assert "repeats a credential" in result and "session=" not in result
        assert internet.seen[-1].headers["authorization"].split()[1][:8] not in result


@pytest.mark.parametrize(
    ("who", "users"), [({}, [ANA]), ({"people": [BEN.id]}, [BEN]), ({"rooms": ["*"]}, [])], ids=str
)
async def test_a_credential_is_only_for_those_named(rig, internet, who, users):
    rig.configure(proxy={"extra_allowed_hosts": [internet.host("code")]})
    await add_credential(rig, internet, **who)
    stand_in = "talaria-stand-in-636f6465-0"  # knowing it is not enough
    for caller in (ANA, BEN):
        await (await rig.agent(caller)).sh(f"curl -H 'Authorization: {stand_in}' {internet.url('code')}")
        assert internet.seen.pop().headers["authorization"] == (TOKEN if caller in users else stand_in)


def outside(*values):
    return pytest.param(*values, marks=[pytest.mark.outside, pytest.mark.needs(values[0])], id=values[0])


CARGO_PROJECT = r"""printf '[package]\nname="a"\nversion="1.0.0"\n[lib]\npath="a.rs"\n[dependencies]\n' > Cargo.toml
echo 'greet={version="1",registry="team"}' >> Cargo.toml"""


@pytest.mark.parametrize(
    ("program", "command", "download_host"),
    [
        pytest.param("pip", "pip download greet", "wheels", id="pip", marks=pytest.mark.needs("pip")),
        pytest.param("npm", "npm install greet", "tarballs", id="npm", marks=pytest.mark.needs("npm")),
        outside("uv", "uv pip install --python /usr/bin/python3 --target lib greet", "wheels"),
        outside("cargo", f"{CARGO_PROJECT}\ncargo fetch", "crate-files"),
        outside("go", "go mod download golang.org/x/greet@v1.0.0", "storage"),
    ],
)
async def test_a_package_manager_works_behind_a_companys_proxy(rig, internet, admin, program, command, download_host):
    internet.has_dns = False
    tools = {"PATH": os.environ["PATH"], "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", f"{Path.home()}/.rustup")}
    installation = Path(find_program(program)).resolve().parents[1]
    rig.configure(terminal={"readable_paths": [tools["RUSTUP_HOME"], str(installation)]})
    await set_environment(rig, HTTPS_PROXY=internet.company_proxy, **tools, **internet.registry_variables())
    agent = await rig.agent()
    result = await agent.sh(f"{command} && echo Done")
    assert result.endswith("Done") and admin.asked == [], result
    assert f"CONNECT {internet.host(download_host)}" in internet.company_proxy_log
    # Neither a package's homepage nor the rest of a storage service is opened.
    for host in ("author", "storage"):
        assert "needs an admin's approval" in await agent.sh(f"curl -sS {internet.url(host)}/MARKER")


async def test_plain_http_and_tunnels_pass_a_companys_proxy(rig, internet):
    internet.has_dns = False
    rig.configure(proxy={"extra_allowed_hosts": [internet.host("new"), "new.test:1"]})
    await set_environment(rig, ALL_PROXY=internet.company_proxy)
    agent = await rig.agent()
    assert await agent.sh(f"curl -sS {internet.url('code', 'http')}/a {internet.url('new')}") == "okok"
    assert internet.company_proxy_log == [f"GET {internet.url('code', 'http')}/a", f"CONNECT {internet.host('new')}"]
    result = await agent.sh("curl -sS https://new.test:1; env")
    assert "the company's proxy answered: 403" in result and "tulip" not in result


async def test_a_module_proxy_is_no_way_to_a_new_host(rig, internet, admin):
    agent, url = await rig.agent(), internet.url("code")
    for path in ("golang.org/x/text/@v/list", "go/sumdb/sums.test/lookup/github.com/a/b@v1.0.0", "@scope/name"):
        assert await agent.sh(f"curl -sS {url}/{path}") == "ok"
    assert admin.asked == []
    made_up = ("go/new.test/MARKER/@v/list", "new%2Etest/MARKER/%40latest", "sumdb/gopkg.in/lookup/new.test/MARKER@v1")
    for path in made_up:
        assert "which is passed on to new.test" in await agent.sh(f"curl -sS {url}/{path}")
    assert "plainly" in await agent.sh(f"curl -sS --path-as-is {url}/golang.org/../new.test/MARKER/@v/list")
    assert admin.asked == ["host:new.test"] * 3 and not internet.has_received("MARKER")
    admin.allows.add("host:new.test")
    assert await agent.sh(f"curl -sS {url}/{made_up[0]}") == "ok"
