"""Files, to and from Slack."""

import asyncio
from pathlib import Path

import aiohttp
from yarl import URL

from adapters import downloads
from adapters.slack.web import Web, http_failure, network_errors
from core.chat.adapter import Offline, Refused, Unsure
from core.chat.vocabulary import Address

_MOST_HOPS = 5
_CACHES = (URL("https://slack-edge.com"), URL("https://slack-files.com"))
_KEPT_ELSEWHERE = "that file is kept outside Slack; upload it, or paste its text"


async def upload(web: Web, to: Address, file: Path) -> str:
    """Returns the file's id: Slack does not say which message holds it."""
    try:
        size = file.stat().st_size
        content = await asyncio.to_thread(file.open, "rb")
    except OSError as error:
        raise Refused(f"cannot read {file.name}: {error.strerror}") from None
    try:
        with content:
            ticket = await web.call("files.getUploadURLExternal", filename=file.name, length=size)
            await web.post(ticket["upload_url"], data=content)
    except Unsure as error:
        raise Offline(str(error)) from None  # nobody sees a file before the last step
    files = [{"id": ticket["file_id"], "title": file.name}]
    await web.call("files.completeUploadExternal", files=files, channel_id=to.chat, thread_ts=to.thread or None)
    return str(ticket["file_id"])


async def download(web: Web, file_id: str, target: Path, limit: int) -> None:
    file = (await web.call("files.info", file=file_id))["file"]
    url = URL(file.get("url_private_download") or file.get("url_private", ""))
    if file.get("is_external"):
        raise Refused(_KEPT_ELSEWHERE)
    with network_errors():
        async with await _follow(web, url) as response:
            if failure := http_failure(response.status, response.headers):
                raise failure
            if response.content_type == "text/html" and "html" not in file.get("mimetype", ""):
                raise Refused("Slack sent its sign-in page; add the scope files:read and reinstall the app")
            await downloads.save(response.content.iter_any(), target, limit)


async def _follow(web: Web, url: URL) -> aiohttp.ClientResponse:
    """Slack may redirect to another of its hosts, which needs the token, or to its cache, which must not get it."""
    for _ in range(_MOST_HOPS):
        is_slacks = _is_on(url, URL(web.settings.base_url))
        if not (is_slacks or any(_is_on(url, cache) for cache in _CACHES)):
            raise Refused(_KEPT_ELSEWHERE)
        headers = {"Authorization": f"Bearer {web.client.token}"} if is_slacks else {}
        response = await web.session.get(url, headers=headers, allow_redirects=False)
        if response.status // 100 != 3 or "Location" not in response.headers:
            return response
        response.release()
        url = url.join(URL(response.headers["Location"], encoded=True))
    raise Refused("Slack kept redirecting the download")


def _is_on(url: URL, site: URL) -> bool:
    return (url.scheme, url.port) == (site.scheme, site.port) and f".{url.host}".endswith(f".{site.host}")
