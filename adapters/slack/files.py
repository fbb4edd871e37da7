"""Uploads files to Slack and downloads them."""

import asyncio
from pathlib import Path

import aiohttp
from yarl import URL

from adapters.common import downloads
from adapters.common.errors import translate_network_errors, translate_read_errors
from adapters.slack.api import SlackApi, http_error
from core.platforms.adapter import MaybeSent, NotSent, Rejected
from core.platforms.types import Address

_MAX_REDIRECTS = 5
_CDN_SITES = (URL("https://slack-edge.com"), URL("https://slack-files.com"))
_EXTERNAL_FILE = "that file is kept outside Slack; upload it, or paste its text"


async def upload(api: SlackApi, to: Address, file: Path) -> str:
    """Upload and share a file. Returns the file's id, because Slack does not say which message holds it."""
    with translate_read_errors(file):
        size = file.stat().st_size
        content = await asyncio.to_thread(file.open, "rb")
    try:
        with content:
            ticket = await api.call("files.getUploadURLExternal", filename=file.name, length=size)
            await api.post(ticket["upload_url"], data=content)
    except MaybeSent as error:
        raise NotSent(str(error)) from None  # nobody sees a file before the last step
    files = [{"id": ticket["file_id"], "title": file.name}]
    await api.call("files.completeUploadExternal", files=files, channel_id=to.chat, thread_ts=to.thread or None)
    return str(ticket["file_id"])


async def download(api: SlackApi, file_id: str, target: Path, limit: int) -> None:
    file = (await api.call("files.info", file=file_id))["file"]
    url = URL(file.get("url_private_download") or file.get("url_private", ""))
    if file.get("is_external"):
        raise Rejected(_EXTERNAL_FILE)
    with translate_network_errors("Slack"):
        async with await _get_following_redirects(api, url) as response:
            if error := http_error(response.status, response.headers):
                raise error
            if response.content_type == "text/html" and "html" not in file.get("mimetype", ""):
                raise Rejected("Slack sent its sign-in page; add the scope files:read and reinstall the app")
            await downloads.save(response.content.iter_any(), target, limit)


async def _get_following_redirects(api: SlackApi, url: URL) -> aiohttp.ClientResponse:
    """GET a file, following redirects only within Slack. Its own hosts need the token, and its CDN must not get it."""
    for _ in range(_MAX_REDIRECTS):
        is_slack_host = _is_same_site(url, URL(api.settings.base_url))
        if not (is_slack_host or any(_is_same_site(url, site) for site in _CDN_SITES)):
            raise Rejected(_EXTERNAL_FILE)
        headers = {"Authorization": f"Bearer {api.client.token}"} if is_slack_host else {}
        response = await api.session.get(url, headers=headers, allow_redirects=False)
        if response.status // 100 != 3 or "Location" not in response.headers:
            return response
        response.release()
        url = url.join(URL(response.headers["Location"], encoded=True))
    raise Rejected("Slack kept redirecting the download")


def _is_same_site(url: URL, site: URL) -> bool:
    return (url.scheme, url.port) == (site.scheme, site.port) and f".{url.host}".endswith(f".{site.host}")
