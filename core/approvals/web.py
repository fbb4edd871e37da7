"""Decides which web addresses the caller must confirm before a tool fetches them."""

from collections.abc import Iterable
from functools import partial

from yarl import URL

from core.approvals import grants
from core.base.errors import UserError
from core.base.hosts import Endpoint
from core.base.text import code
from core.guard.risks import Crossing
from core.network.default_hosts import is_download_host
from core.network.open_hosts import is_open_host
from core.network.plain_addresses import is_plain_address
from core.runs.execution import Execution
from core.runs.run import SourceKind
from core.sessions import transcript
from core.tools.web.addresses import parse_url
from core.tools.web.provenance import was_given

# A model or a webhook's sender may write any other prompt.
_WRITTEN_BY_PEOPLE = (SourceKind.CHAT, SourceKind.GOAL, SourceKind.BACKGROUND, SourceKind.HEARTBEAT)


async def fetch_risk(execution: Execution, addresses: Iterable[str], *, in_browser: bool = False) -> Crossing | None:
    """Return a crossing for the addresses that the model made up and that could carry data, if there are any.

    A fragment is not sent to the host, so it counts only `in_browser`, where the page's scripts can read it.
    """
    granted = await execution.services.db.read(partial(grants.standing_rights, execution=execution))
    made_up, settings = {}, execution.profile.settings.proxy
    for address in addresses:
        try:
            url = parse_url(address)
        except UserError:
            continue  # the tool reports it, and fetches nothing
        endpoint = _endpoint_of(url)
        is_download = is_download_host(settings, endpoint) and is_plain_address(endpoint, url.raw_path_qs)
        is_open = is_open_host(settings, granted, endpoint) or (is_download and not (url.user or url.password))
        if not (is_open or await _was_given(execution, address if in_browser else address.partition("#")[0])):
            made_up[address] = endpoint.authority(url.scheme)
    hosts = ", ".join(sorted(set(made_up.values())))
    return Crossing("\n".join(made_up), code(hosts), hosts, grantable=True) if made_up else None


async def input_risk(execution: Execution, page: str, text: str) -> Crossing | None:
    """Return a crossing for text that is typed into a page, unless an admin has opened its host for uploads."""
    url = parse_url(page)
    endpoint = _endpoint_of(url)
    granted = await execution.services.db.read(partial(grants.standing_rights, execution=execution))
    if is_open_host(execution.profile.settings.proxy, granted, endpoint):
        return None
    host = endpoint.authority(url.scheme)
    return Crossing(text, code(host), host, grantable=True)


def _endpoint_of(url: URL) -> Endpoint:
    return Endpoint((url.raw_host or "").rstrip("."), url.port or 443)


async def _was_given(execution: Execution, address: str) -> bool:
    """A subagent may also fetch what the run that it descends from was given."""
    payer, prompts_count = execution.payer, execution.spec.source in _WRITTEN_BY_PEOPLE
    if was_given(address, execution.entries, prompts_count=prompts_count):
        return True
    if payer.session == execution.session.id:
        return False
    entries = await execution.services.db.read(lambda tx: transcript.load(tx, payer.session))
    return was_given(address, entries, prompts_count=payer.source in _WRITTEN_BY_PEOPLE)
