"""How the proxy reads hosts, requests and responses, without any connection."""

import asyncio
import contextlib
import errno
import gzip
import socket

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.base.home import Home
from core.base.hosts import Endpoint, HostPattern
from core.network import allowance
from core.network.credentials import SecretInResponse, stop_at_secret
from core.network.default_hosts import is_download_host
from core.network.go_modules import module_source
from core.network.plain_addresses import is_plain_address
from core.network.queries import MAX_QUERY_BYTES
from core.network.requests import Request
from core.settings.network import CredentialSection, ProxySection
from core.terminals.proxy_relay import ProxyRelay


def parse(head):
    (parser := h11.Connection(h11.SERVER)).receive_data(head.encode() + b"\r\nHost: other.test\r\n\r\n")
    return Request.parse(parser.next_event(), None)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("Code.test", "code.test CODE.test.:80", "code.test:22 a.code.test barcode.test code.test.evil.test"),
        ("*.code.test", "a.code.test a.b.code.test", "code.test barcode.test"),
        ("https://code.test:8443/", "code.test:8443", "code.test"),
        ("10.0.0.0/8", "10.1.2.3:5432", "11.0.0.1 10.test [::1]"),
        ("[FD00:0::1]:81", "[fd00::1]:81", "[fd00::1]"),
        ("*", "code.test:22", "10.0.0.1"),
    ],
)
def test_a_pattern_matches_its_hosts_and_no_lookalike(pattern, matching, others):
    results = [HostPattern.parse(pattern).matches(Endpoint.parse(host)) for host in f"{matching} {others}".split()]
    assert results == [True] * len(matching.split()) + [False] * len(others.split())


@pytest.mark.parametrize(
    "host", ["", "a..b", "a:0", "a:65536", "a@b", "a/b", "a b", "a\n", "[a]", "\u212a", "a." * 200]
)
def test_what_is_no_host_is_refused(host):
    with pytest.raises(ValueError):
        Endpoint.parse(host)
    with pytest.raises(ValueError):
        ProxySection(download_hosts=[host])


@pytest.mark.parametrize("hosts", [[], ["*"], ["code.test", "0.0.0.0/0"]])
def test_a_credential_must_name_its_hosts(hosts):
    with pytest.raises(ValueError, match="name the hosts"):
        CredentialSection(key_env="CODE_LOGIN", hosts=hosts)


def test_the_default_hosts_leave_out_those_whose_users_can_read_the_requests():
    hosts = ("github.com", "docs.python.org", "github.com:22", "someone.github.io", "someone.readthedocs.io")
    assert [is_download_host(ProxySection(), Endpoint.parse(host)) for host in hosts] == [True] * 2 + [False] * 3
    assert not is_download_host(ProxySection(default_hosts=False), Endpoint.parse("github.com"))


def test_a_request_is_sent_on_with_one_length_and_the_host_that_was_checked():
    request = parse(
        "GET http://code.test?q HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\nUpgrade: h2c"
    )
    assert request.headers == [(b"host", b"code.test"), (b"transfer-encoding", b"chunked")]
    assert request.path == "/?q" and request.download_body(b"") is None


def test_a_long_address_is_read_in_one_pass():
    """A pattern that backtracks would take quadratic time, and exceed the test's timeout."""
    with pytest.raises(ValueError, match="not an address"):
        parse(f"GET http://{'a' * 1_000_000}# HTTP/1.1")
    assert module_source("/lookup/" * 1_000_000) is None


def test_a_compressed_fetch_is_read_whole_and_within_a_limit():
    request = parse("POST http://code.test/a/git-upload-pack HTTP/1.1\r\nContent-Encoding: gzip")
    fetch = gzip.compress(b"0009done\n0000")
    assert request.download_body(fetch) == b"0009done\n0000"
    for body in (fetch + b"more", fetch[:-4], gzip.compress(b"0000" * MAX_QUERY_BYTES), gzip.compress(b"0008data")):
        assert request.download_body(body) is None
    # Only the start of a longer body has been read, so the rest may be anything.
    padded = fetch[:3] + b"\x08" + fetch[4:10] + b"a" * MAX_QUERY_BYTES + b"\0" + fetch[10:]
    assert gzip.decompress(padded) == gzip.decompress(fetch) and request.download_body(padded) is None


@pytest.mark.parametrize(
    ("address", "is_plain"),
    [
        ("github.com/a/b.git/info/refs?service=git-upload-pack", True),
        ("api.github.com/repos/a/b/issues?state=open&per_page=100&page=2", True),
        ("api.github.com/repos/a/b/contents/c.py?ref=v1.2.3", True),
        ("npm.test/@scope%2fname", True),
        ("release-assets.githubusercontent.com/a/b?sig=c%2Fd&jwt=e", True),
        ("api.github.com/search/code?q=data", False),
        ("github.com/a/b?ref=data", False),
        ("github.com/a/b?page=1&page=2", False),
        ("github.com/data/%2e%2e/a/b", False),
        ("github.com/a/b;data", False),
        ("github.com/a/b%23data", False),
        ("github.com/" + "a" * 400, False),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_plain_address_only_names_something(address, is_plain):
    host, slash, path = address.partition("/")
    assert is_plain_address(Endpoint.parse(host), slash + path) == is_plain


async def test_parallel_downloads_wait_for_the_allowance_and_cannot_overdraw_it(monkeypatch):
    monkeypatch.setattr(allowance, "MAX_MISSED_BYTES", 10)
    shared = allowance.MissAllowance()

    async def download(address, missed):
        if is_allowed := await shared.reserve(address):
            await asyncio.sleep(0)
            shared.settle(address, missed)
        return is_allowed

    assert all(await asyncio.gather(*(download(f"/a/{number}", False) for number in range(9))))
    assert sum(await asyncio.gather(*(download(f"/b/{number}", True) for number in range(9)))) == 2
    assert await download("/b/0", True)  # the host has seen it already
    monkeypatch.setattr(allowance, "WINDOW_SECONDS", 0)
    assert await download("/b/9", True)


@given(st.lists(st.text("abc", max_size=4).map(str.encode), max_size=8))
async def test_a_response_is_passed_on_whole_or_stops_before_the_secret(chunks):
    async def source():
        for chunk in chunks:
            yield chunk

    whole, passed = b"".join(chunks), b""
    try:
        async for chunk in stop_at_secret(source(), [b"abac"]):
            passed += chunk
    except SecretInResponse:
        assert whole[: whole.index(b"abac")].startswith(passed)
    else:
        assert passed == whole and b"abac" not in whole


async def test_a_containers_relay_outlasts_a_lack_of_descriptors(tmp_path, monkeypatch):
    async def run_in_container(spec):
        spec.on_stdout(b"ready")

    def fail_once(listener):
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket.socket, "accept", fail_once)
    relay, accepted = ProxyRelay(Home(tmp_path), run_in_container), asyncio.Queue()
    (bundle := tmp_path / "bundle").touch()
    async with relay.serving():
        address, _ = await relay.attach(accepted.put_nowait, bundle)
        with contextlib.chdir(relay.mount.partition(":")[0]), socket.socket(socket.AF_UNIX) as client:
            client.connect("proxy.sock")
            client.sendall(socket.inet_aton(address.host))
        with await asyncio.wait_for(accepted.get(), 30) as connection:
            assert connection.recv(1) == b""
