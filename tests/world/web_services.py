"""The search services, in the shapes that their own clients send and read.

The query `nothing` finds nothing and `refused` is refused. A page whose address ends in `/gone` cannot be read.
"""

from urllib.parse import quote

from aiohttp import web

HITS = (("Rye", "https://rye.test/", "About rye"), ("Hidden", "https://x.blocked.test/", None))


def _hits(query, snippet):
    return [{"title": title, "url": url, snippet: text} for title, url, text in HITS if query != "nothing"]


async def _body(request, *fields):
    """Return the request's JSON body, after checking that it has the service's key and exactly these fields."""
    name = request.path.split("/")[1]
    header, key = ("x-api-key", "exa-key") if name == "exa" else ("authorization", f"Bearer {name}-key")
    if request.headers.get(header) != key:
        raise web.HTTPUnauthorized
    if (body := await request.json()).keys() != set(fields):
        raise web.HTTPBadRequest
    return body


async def tavily_search(request):
    query = (await _body(request, "query", "max_results"))["query"]
    if query == "refused":
        return web.json_response({"detail": {"error": "This is over your plan's usage limit."}}, status=432)
    return web.json_response({"query": query, "results": _hits(query, "content")})


async def tavily_extract(request):
    (url,) = (await _body(request, "urls"))["urls"]
    if url.endswith("/gone"):
        return web.json_response({"results": [], "failed_results": [{"url": url, "error": "404 page not found"}]})
    return web.json_response({"results": [{"url": url, "raw_content": "Page text"}], "failed_results": []})


async def exa_search(request):
    query = (await _body(request, "query", "numResults", "contents"))["query"]
    if query == "refused":
        return web.json_response({"error": "No credits are left."}, status=402)
    return web.json_response({"results": _hits(query, "text")})


async def exa_contents(request):
    (url,) = (await _body(request, "urls", "text"))["urls"]
    if url.endswith("/gone"):
        error = {"tag": "CRAWL_NOT_FOUND", "httpStatusCode": 404}
        return web.json_response({"results": [], "statuses": [{"id": url, "status": "error", "error": error}]})
    return web.json_response({"results": [{"text": "Page text"}], "statuses": [{"id": url, "status": "success"}]})


async def firecrawl_search(request):
    query = (await _body(request, "query", "limit"))["query"]
    if query == "refused":
        return web.json_response({"success": False, "error": "Insufficient credits."})
    hits = _hits(query, "description")
    return web.json_response({"success": True, "data": {"web": hits} if hits else {}})


async def firecrawl_scrape(request):
    is_gone = (await _body(request, "url", "formats"))["url"].endswith("/gone")
    gone = {"metadata": {"statusCode": 404, "error": "Not Found"}}
    page = {"markdown": "Page text", "metadata": {"statusCode": 200}}
    return web.json_response({"success": True, "data": gone if is_gone else page})


async def searxng(request):
    if request.query["q"] == "refused" or request.query["format"] != "json":
        raise web.HTTPForbidden
    return web.json_response({"results": _hits(request.query["q"], "content")})


async def duckduckgo(request):
    if (query := request.query["q"]) == "refused":
        return web.Response(status=202, text='<div class="anomaly-modal">Find the ducks.</div>')
    results = [
        f"""<div class="result results_links web-result "><div class="links_main result__body">
        <h2><a class="result__a" href="//duckduckgo.com/l/?uddg={quote(hit["url"], safe="")}&amp;rut=0">
        {hit["title"]}</a></h2>
        <a class="result__snippet"><b>{hit["snippet"]}</b></a></div></div>"""
        for hit in _hits(query, "snippet")
    ]
    ad = '<div class="result result--ad"><a class="result__a" href="https://duckduckgo.com/y.js?ad">Ad</a></div>'
    page = ad + "".join(results) if results else '<div class="no-results">No results.</div>'
    return web.Response(text=page, content_type="text/html")


SERVICES = {
    ("POST", "/tavily/search"): tavily_search,
    ("POST", "/tavily/extract"): tavily_extract,
    ("POST", "/exa/search"): exa_search,
    ("POST", "/exa/contents"): exa_contents,
    ("POST", "/firecrawl/v2/search"): firecrawl_search,
    ("POST", "/firecrawl/v2/scrape"): firecrawl_scrape,
    ("GET", "/searxng/search"): searxng,
    ("GET", "/duckduckgo/html/"): duckduckgo,
}
