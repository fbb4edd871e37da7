"""The web tools. They connect only to this test's loopback servers; other addresses are checked without connecting."""

import gzip
import re
import socket
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from aiohttp import web

from core.settings.agent import SecuritySection
from core.tools.web import addresses
from core.tools.web.backend_selection import BACKENDS
from tests.world.media import document
from tests.world.model import say
from tests.world.shortcuts import result_of, skill
from tests.world.sites import INSIDE, OUTSIDE, serve_site
from tests.world.web_services import SERVICES

pytestmark = pytest.mark.platforms("telegram")

PROSE = "Sourdough needs a lively starter, a long cold proof and a very hot oven. " * 8
ARTICLE = f"""<html><head><meta charset="gbk"><script>tracker()</script></head><body>
<nav><a href="/">Site menu</a></nav>
<article><h1>杭州 bread</h1><p>{PROSE}</p><p>Bake for forty minutes in 杭州.</p></article></body></html>"""
LONG_HEADER = {"content-security-policy": "img-src" + " cdn.site.test" * 1000}
PAGES = {
    "/article": {"body": ARTICLE.encode("gbk"), "content_type": "text/html", "headers": LONG_HEADER},
    "/long": {"text": PROSE * 20},
    "/endless": {"text": PROSE * 2000},
    "/punycode": {"body": b"rye-bread", "content_type": "text/plain", "charset": "punycode"},
    "/idna": {"body": b"rye-bread", "content_type": "text/plain", "charset": "idna"},
    "/skill": {"text": skill("fetched")},
    "/bomb": {"body": gzip.compress(b"0" * 6_000_000), "headers": {"content-encoding": "gzip"}},
    "/film": {"body": b"\0", "content_type": "video/mp4"},
    "/download": {"body": document("contract.pdf"), "content_type": "application/octet-stream"},
    "/contract.docx": {"body": document("contract.docx")},
    "/loop": {"status": 302, "headers": {"location": "/loop"}},
}


@pytest.fixture
async def site(world, monkeypatch):
    seen, names = [], {"site.test": [OUTSIDE], "inner.test": [INSIDE], "both.test": [OUTSIDE, INSIDE]}

    async def answer(request):
        seen.append(request)
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        if service := SERVICES.get((request.method, request.path)):
            return await service(request)
        return web.Response(**PAGES.get(request.path, {"status": 404}))

    async def resolve_host(host):
        numeric = host not in names and socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)
        return [numeric[0][4][0]] if numeric else names[host]

    async with serve_site(answer, resolve_host, monkeypatch) as (port, inner_port):
        world.set_env(DUCKDUCKGO_URL=f"http://{OUTSIDE}:{port}/duckduckgo")
        world.configure(approvals={"mode": "off"})  # the scripted model makes up every address
        yield SimpleNamespace(
            url=f"http://site.test:{port}", api=f"http://{OUTSIDE}:{port}", inner_port=inner_port, seen=seen
        )


async def test_a_page_is_read_as_its_article_and_a_bad_one_says_why(world, site):
    paths = ("/?to=/article", "/bomb", "/film", "/loop", "/gone")
    text = await result_of(world.member(), "web_extract", urls=[site.url + path for path in paths])
    assert "Bake for forty minutes in 杭州." in text and "Site menu" not in text and "tracker" not in text
    for cause in ("larger than the limit", "video/mp4, not text", "redirects too many", "HTTP 404"):
        assert cause in text
    text = await result_of(world.member(), "web_extract", urls=["file:///etc/hosts", "http://[", "nowhere.test"])
    assert text.count("is not an http") == 2 and "Cannot find the host" in text


async def test_a_document_is_read_here_in_pages_and_may_be_larger_than_a_page(world, site, monkeypatch):
    monkeypatch.setattr("core.tools.web.backends.MAX_PAGE_BYTES", 1000)
    ben = world.member()
    assert "ninety days of written notice" in await result_of(ben, "web_extract", urls=[f"{site.url}/download"])
    configure_backend(world, site, "firecrawl")
    world.configure(tool_output={"max_lines": 10})
    first = await result_of(ben, "web_extract", urls=[f"{site.url}/contract.docx"])
    assert "Tuesday" in first and "ninety days" not in first and first.endswith("[more from offset 8]")
    rest = await result_of(ben, "web_extract", urls=[f"{site.url}/contract.docx"], offset=8)
    assert "ninety days" in rest and "Tuesday" not in rest
    assert {request.path for request in site.seen} == {"/download", "/contract.docx"}


async def test_a_private_address_is_refused_by_number_by_name_and_after_a_redirect(world, site):
    hosts = (INSIDE, "inner.test", "both.test", str(int(ip_address(INSIDE))), f"[::ffff:{INSIDE}]")
    urls = [f"http://{host}:{site.inner_port}/article" for host in hosts]
    for tried in (urls, [f"{site.url}/?to={url}" for url in urls]):
        assert (await result_of(world.admin(), "web_extract", urls=tried)).count("is a private address") == 5
    assert "is a private address" in await result_of(world.admin(), "vision_analyze", image_url=urls[1])
    assert {request.path for request in site.seen} == {"/"}
    world.configure(security={"allow_private_urls": True})
    assert "forty minutes" in await result_of(world.admin(), "web_extract", urls=[urls[1]])
    world.configure(security={"website_blocklist": {"enabled": True, "domains": ["INNER.test"]}})
    assert "blocklist" in await result_of(world.admin(), "web_extract", urls=[f"{site.url}/?to={urls[1]}"])


@pytest.mark.parametrize(
    ("text", "by_default", "if_private_is_allowed"),
    [
        ("93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822", True, True),
        ("127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 0.0.0.0 ::1 :: fc00::1 fec0::1", False, True),
        ("::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1", False, True),
        ("169.254.169.254 ::ffff:169.254.169.254 fe80::1 100.100.100.200 fd00:ec2::254 224.0.0.1", False, False),
    ],
)
def test_addresses_are_allowed_or_blocked(text, by_default, if_private_is_allowed):
    for address in map(ip_address, text.split()):
        assert addresses.is_allowed(address, SecuritySection()) is by_default, address
        assert addresses.is_allowed(address, SecuritySection(allow_private_urls=True)) is if_private_is_allowed, address


def configure_backend(world, site, name):
    backend = BACKENDS[name]
    world.set_env(**{backend.url_variable: f"{site.api}/{name}", backend.key_variable or "UNUSED": f"{name}-key"})


async def test_search_needs_no_key_and_takes_each_service_that_is_set_up(world, site):
    ben = world.member()
    world.configure(security={"website_blocklist": {"enabled": True, "domains": ["blocked.test"]}})
    for name in ("duckduckgo", "searxng", "firecrawl", "exa", "tavily"):  # each comes before those already set up
        configure_backend(world, site, name)
        assert await result_of(ben, "web_search", query="rye") == "Rye\nhttps://rye.test/\nAbout rye"
        assert await result_of(ben, "web_search", query="nothing") == "No results."
        assert site.seen[-1].path.startswith(f"/{name}/")
        if BACKENDS[name].can_extract:
            text = await result_of(ben, "web_extract", urls=[site.url, f"{site.url}/gone"])
            assert "Page text" in text and re.search("(?i)could not read that page.*not.found", text)
    world.configure(web={"search_backend": "altavista", "extract_backend": "builtin"})
    assert "no web backend altavista" in await result_of(ben, "web_search", query="rye")
    assert "Sourdough" in await result_of(ben, "web_extract", urls=[f"{site.url}/long"])


async def test_a_service_that_refuses_a_search_says_why(world, site):
    causes = {
        "duckduckgo": "may be limiting",
        "searxng": "lists json",
        "firecrawl": "Insufficient credits",
        "exa": "HTTP 402",
        "tavily": "usage limit",
    }
    for name, cause in causes.items():
        configure_backend(world, site, name)
        assert cause in await result_of(world.member(), "web_search", query="refused")
    for address in (site.api.removeprefix("http://"), f"http://{OUTSIDE}:port"):
        world.set_env(TAVILY_BASE_URL=address)
        assert "Cannot reach tavily" in await result_of(world.member(), "web_search", query="rye")


async def test_a_long_page_is_condensed_to_a_question(world, site):
    world.model.will(say("Very hot."), when="Question: how hot?")
    text = await result_of(world.member(), "web_extract", urls=[f"{site.url}/long"], question="how hot?")
    assert text.endswith("/long\nVery hot.")
    world.model.will(say("It does not say."), when="Question: how cold?")
    text = await result_of(world.member(), "web_extract", urls=[f"{site.url}/endless"], question="how cold?")
    assert "It does not say.\n[Only the start and the end were read" in text


async def test_a_charset_that_is_not_for_text_is_ignored(world, site):
    text = await result_of(world.member(), "web_extract", urls=[f"{site.url}/punycode", f"{site.url}/idna"])
    assert text.count("\nrye-bread") == 2


async def test_a_proxy_is_used_and_does_not_open_private_addresses(world, site):
    world.set_env(HTTP_PROXY=site.api)
    urls = [f"http://{host}:{site.inner_port}/long" for host in ("site.test", "inner.test")]
    text = await result_of(world.member(), "web_extract", urls=urls)
    assert "Sourdough" in text and "is a private address" in text
    assert [request.raw_path for request in site.seen] == urls[:1]


async def test_a_skill_is_installed_from_a_url(world, site):
    assert "Installed fetched" in (await world.cli("skills", "install", f"{site.url}/skill")).out
    assert (world.home / "skills/fetched/SKILL.md").read_text() == skill("fetched")
