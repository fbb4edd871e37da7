"""Files, to and from Slack."""

import asyncio
from pathlib import Path

import aiohttp
from yarl import URL

from adapters.common import downloads
from adapters.slack.api import SlackApi, http_error, translate_network_errors
from core.platforms.adapter import MaybeSent, NotSent, Rejected
from core.platforms.types import Address

_MAX_REDIRECTS = 5
_CDN_SITES = (URL("https://slack-edge.com"), URL("https://slack-files.com"))
_EXTERNAL_FILE = "that file is kept outside Slack; upload it, or paste its text"


async def upload(web: SlackApi, to: Address, file: Path) -> str:
    """Returns the file's id: Slack does not say which message holds it."""
    try:
        size = file.stat().st_size
        content = await asyncio.to_thread(file.open, "rb")
    except OSError as error:
        raise Rejected(f"cannot read {file.name}: {error.strerror}") from None
    try:
        with content:
            ticket = await web.call("files.getUploadURLExternal", filename=file.name, length=size)
            await web.post(ticket["upload_url"], data=content)
    except MaybeSent as error:
        raise NotSent(str(error)) from None  # nobody sees a file before the last step
    files = [{"id": ticket["file_id"], "title": file.name}]
    await web.call("files.completeUploadExternal", files=files, channel_id=to.chat, thread_ts=to.thread or None)
    return str(ticket["file_id"])


async def download(web: SlackApi, file_id: str, target: Path, limit: int) -> None:
    file = (await web.call("files.info", file=file_id))["file"]
    url = URL(file.get("url_private_download") or file.get("url_private", ""))
    if file.get("is_external"):
        raise Rejected(_EXTERNAL_FILE)
    with translate_network_errors():
        async with await _get_following_redirects(web, url) as response:
            if failure := http_error(response.status, response.headers):
                raise failure
            if response.content_type == "text/html" and "html" not in file.get("mimetype", ""):
                raise Rejected("Slack sent its sign-in page; add the scope files:read and reinstall the app")
            await downloads.save(response.content.iter_any(), target, limit)


async def _get_following_redirects(web: SlackApi, url: URL) -> aiohttp.ClientResponse:
    """Slack may redirect to another of its hosts, which needs the token, or to its cache, which must not get it."""
    for _ in range(_MAX_REDIRECTS):
        is_slacks = _is_same_site(url, URL(web.settings.base_url))
        if not (is_slacks or any(_is_same_site(url, cache) for cache in _CDN_SITES)):
            raise Rejected(_EXTERNAL_FILE)
        headers = {"Authorization": f"Bearer {web.client.token}"} if is_slacks else {}
        response = await web.session.get(url, headers=headers, allow_redirects=False)
        if response.status // 100 != 3 or "Location" not in response.headers:
            return response
        response.release()
        url = url.join(URL(response.headers["Location"], encoded=True))
    raise Rejected("Slack kept redirecting the download")


def _is_same_site(url: URL, site: URL) -> bool:
    return (url.scheme, url.port) == (site.scheme, site.port) and f".{url.host}".endswith(f".{site.host}")
