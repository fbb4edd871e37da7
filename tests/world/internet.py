"""A small internet on loopback: a git host, package registries, other sites and a company's proxy.

Every name ends in `.test`. The proxy's lookups are answered here, so that none leaves the machine.
"""

import asyncio
import base64
import contextlib
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from core.network import addresses, package_managers, registries
from core.network.addresses import Scope
from core.network.certificates import CertificateAuthority

PUBLIC, PRIVATE, METADATA = "127.0.0.2", "127.0.0.3", "127.0.0.4"  # each stands for an address of that kind
SCOPES = {PUBLIC: Scope.PUBLIC, PRIVATE: Scope.PRIVATE, METADATA: Scope.FORBIDDEN}
TOKEN = "3f0b7c1e9a5d4e62b8c4d7a1f6e2905c"
COMPANY_LOGIN = "worker:tulip-anvil-93"
GIT_IDENTITY = ("-c", "user.name=ana", "-c", "user.email=ana@team.test")


@dataclass
class Seen:
    host: str
    method: str
    path: str
    headers: Mapping
    body: bytes


def _zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _packages(url):
    """Return the pages that serve a package `greet` to each package manager. Files are on hosts of their own."""
    wheel = {
        "greet.py": "HELLO = 'hello'\n",
        "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
        "greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greet-1.0.dist-info/RECORD": "",
    }
    manifest = {"name": "greet", "version": "1.0.0", "homepage": url("author")}
    npm = manifest | {"dist": {"tarball": f"{url('tarballs')}/greet.tgz"}}
    crate = _tar({"greet-1.0.0/Cargo.toml": '[package]\nname="greet"\nversion="1.0.0"', "greet-1.0.0/src/lib.rs": ""})
    entry = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    module = "module golang.org/x/greet\n"
    return {
        "index/simple/pip/": f'<a href="{url("wheels")}/pip-1.0-py3-none-any.whl#sha256=0">pip</a>',
        "index/simple/greet/": f'<a href="{url("wheels")}/greet-1.0-py3-none-any.whl">greet-1.0-py3-none-any.whl</a>',
        "wheels/greet-1.0-py3-none-any.whl": _zip(wheel),
        "npm/npm/latest": npm,
        "npm/greet": {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": npm}},
        "tarballs/greet.tgz": _tar({"package/package.json": json.dumps(manifest)}),
        "crates/config.json": {"dl": url("crate-files")},
        "crates/gr/ee/greet": entry,
        "crate-files/greet/1.0.0/download": crate,
        "modules/golang.org/x/greet/@v/v1.0.0.info": {"Version": "v1.0.0"},
        "modules/golang.org/x/greet/@v/v1.0.0.mod": module,
        "modules/golang.org/x/greet/@v/v1.0.0.zip": web.HTTPFound(f"{url('storage')}/go/greet.zip?signed=a%2Fb"),
        "storage/go/greet.zip": _zip({"golang.org/x/greet@v1.0.0/go.mod": module}),
    }


class Internet:
    """Serves every `.test` host on one HTTPS port and one HTTP port, and records each request."""

    def __init__(self, folder):
        self.folder = folder
        self.seen, self.lookups, self.company_proxy_log = [], [], []
        self.names = {"inner.test": PRIVATE, "metadata.test": METADATA, "loop.test": "127.0.0.1"}
        self.has_dns = True
        self._authority = CertificateAuthority()
        self.ca_file = folder / "internet-ca.pem"
        self.ca_file.write_text(self._authority.pem)

    def url(self, name, scheme="https"):
        return f"{scheme}://{self.host(name, scheme)}"

    def host(self, name, scheme="https"):
        return f"{name}.test:{self.ports[scheme]}"

    def has_received(self, text):
        return text in repr(self.seen) + repr(self.lookups)

    def registry_variables(self):
        """The gateway's environment on a machine whose package managers use these registries."""
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{self.url('index')}/simple",
            "UV_NO_CONFIG": "1",
            "UV_DEFAULT_INDEX": f"{self.url('index')}/simple",
            "npm_config_registry": self.url("npm"),
            "GOPROXY": self.url("modules"),
            "GOSUMDB": "off",
            "CARGO_REGISTRIES_TEAM_INDEX": f"sparse+{self.url('crates')}/",
        }

    def add_repository(self, name, files):
        """Repositories whose names start with `private` need `TOKEN`."""
        work = self.folder / f"work-{name}"
        work.mkdir()
        for path, text in files.items():
            (work / path).write_text(text)
        bare = self.folder / "repositories" / name
        for arguments in (
            ("init", "-qb", "main"),
            ("add", "."),
            (*GIT_IDENTITY, "commit", "-qm", "Start"),
            ("clone", "-q", "--bare", "-c", "http.receivepack=true", ".", bare),
        ):
            subprocess.run(["git", *arguments], cwd=work, check=True)
        return f"{self.url('code')}/{name}"

    def last_commit(self, name):
        argv = ["git", "log", "-1", "--format=%s", "main"]
        return subprocess.check_output(argv, cwd=self.folder / "repositories" / name, text=True).strip()

    async def resolve_host(self, host):
        self.lookups.append(host)
        if not (self.has_dns and host.endswith(".test")):
            raise OSError("no such host")
        return [self.names.get(host, PUBLIC)]

    @contextlib.asynccontextmanager
    async def serving(self):
        context = self._authority.server_context("any.test")
        context.sni_callback = lambda tls, name, _: setattr(tls, "context", self._authority.server_context(name or "a"))
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.01)
        await runner.setup()
        self.ports = {}
        for scheme, tls in (("https", context), ("http", None)):
            for address in ("127.0.0.1", *SCOPES):
                await web.TCPSite(runner, address, self.ports.get(scheme, 0), ssl_context=tls).start()
                self.ports[scheme] = runner.addresses[-1][1]
        self.pages = _packages(self.url)
        try:
            async with await asyncio.start_server(self._company_proxy, "127.0.0.1", 0) as proxy:
                self.company_proxy = f"http://{COMPANY_LOGIN}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
                yield self
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        name, body = request.url.host.removesuffix(".test"), await request.content.read()
        self.seen.append(Seen(name, request.method, request.raw_path, request.headers, body))
        if request.path.split("/")[1].endswith(".git"):
            return await self._git(request, body)
        match self.pages.get(name + request.path, "ok"):
            case web.HTTPFound() as redirect:
                return web.Response(status=302, headers={"Location": redirect.location})
            case dict() as page:
                return web.json_response(page)
            case str() as page:
                return web.Response(text=page, content_type="text/html")
            case bytes() as page:
                return web.Response(body=page)
            case handler:
                return await handler(request)

    async def _git(self, request, body):
        login = f"Basic {base64.b64encode(f'x-access-token:{TOKEN}'.encode()).decode()}"
        if request.path.startswith("/private") and request.headers.get("Authorization") != login:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="code"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.folder / "repositories"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        ended = await asyncio.to_thread(
            subprocess.run, ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        head, _, content = ended.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return web.Response(status=int(headers.pop("Status", "200")[:3]), headers=headers, body=content)

    async def _company_proxy(self, reader, writer):
        """Like a usual one, it wants a login, and tunnels only to the HTTPS port."""
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode().split(" ", 2)
            self.company_proxy_log.append(f"{method} {target}")
            url, scheme = (urlsplit(f"//{target}"), "https") if method == "CONNECT" else (urlsplit(target), "http")
            if base64.b64encode(COMPANY_LOGIN.encode()) not in head or url.port != self.ports[scheme]:
                writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                return
            far_reader, far_writer = await asyncio.open_connection(PUBLIC, url.port)
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head)
            await asyncio.gather(copy_stream(reader, far_writer), copy_stream(far_reader, writer))


async def copy_stream(reader, writer):
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)


@contextlib.asynccontextmanager
async def open_internet(folder, patch):
    """Start the servers, and make them all that the proxy can find."""
    internet, scope_of = Internet(folder), addresses.scope_of

    async def find_registries(env):
        if "PIP_INDEX_URL" not in env:
            return set()
        return {each for each in await package_managers.find_registries(env) if ".test:" in each.url}

    patch.setattr(addresses, "resolve_host", internet.resolve_host)
    patch.setattr(addresses, "scope_of", lambda address: SCOPES.get(str(address)) or scope_of(address))
    patch.setattr(registries, "find_registries", find_registries)
    async with internet.serving():
        yield internet


@pytest.fixture
async def internet(tmp_path_factory, monkeypatch):
    async with open_internet(tmp_path_factory.mktemp("internet"), monkeypatch) as internet:
        yield internet
