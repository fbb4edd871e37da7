"""Tells an address that only names something to download from one that could carry data."""

import re
from urllib.parse import unquote

from core.base.hosts import Endpoint
from core.network.default_hosts import SIGNED_STORAGE_HOSTS

MAX_PATH_BYTES = 400
MAX_SIGNED_QUERY_BYTES = 2000

# A server drops such parts of a path, and then answers as if the address existed.
_IGNORED_IN_PATH = r"/\.\.?(/|$)|[;\\#?\0]"
_PARAMETER = (
    r"service=git-(upload|receive)-pack|(go-get|raw|plain|recursive|inline|download|write)=(1|true|false)"
    r"|(page|per_page|pagelen)=\d{1,3}|state=(open|opened|closed|merged|all)|sort=(created|updated)"
    r"|direction=(asc|desc)|ref_type=(heads|tags)|(ref|sha|h)=(main|master|HEAD|v?\d{1,3}(\.\d{1,3}){1,2})"
)


def is_plain_address(endpoint: Endpoint, path: str) -> bool:
    """Whether a path with its query only names something. It is short, and has no parameter with free text."""
    path, _, query = path.partition("?")
    if len(path) > MAX_PATH_BYTES or re.search(_IGNORED_IN_PATH, unquote(path)):
        return False
    if endpoint.host in SIGNED_STORAGE_HOSTS:
        return len(query) <= MAX_SIGNED_QUERY_BYTES
    parameters = query.split("&") if query else []
    names = {parameter.partition("=")[0] for parameter in parameters}
    return len(names) == len(parameters) and all(re.fullmatch(_PARAMETER, each) for each in parameters)
