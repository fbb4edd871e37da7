"""Tells an address that the model was given from one that it made up, which could carry data to its host."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from core.base.loose_json import parse_json_object
from core.history.quoting import without_file_texts
from core.models.messages import Assistant, ToolResult, User, is_from_person

_WEB_TOOLS = (
    "web_search",
    "web_extract",
    "browser_navigate",
    "browser_snapshot",
    "browser_click",
    "browser_get_images",
)
_BEFORE = r"(?<![\w./@=%:?&-])(https?://)?(www\.)?"
_AFTER = r"""/?(?=$|[\s<>"'`)\]|#*，。）]|[.,;:!?](\s|$))"""


def was_given(address: str, entries: Iterable[object], *, prompts_count: bool) -> bool:
    """Whether the whole address first appears in a search result, a page or, if `prompts_count`, a person's message.

    One that the model wrote first does not count when it comes back, as it does when a page repeats its query.
    """
    bare = re.sub(r"^(https?://)?(www\.)?", "", unquote(address.strip(" <>"))).removesuffix("/")
    whole = re.compile(_BEFORE + re.escape(bare) + _AFTER)
    for entry in entries:
        if isinstance(entry, Assistant):
            written = (entry.text, *(str(parse_json_object(call.arguments)) for call in entry.calls))
            if any(bare in unquote(text) for text in written):
                return False
        elif whole.search(unquote(_given_text(entry, prompts_count))):
            return True
    return False


def _given_text(entry: object, prompts_count: bool) -> str:
    if isinstance(entry, User) and prompts_count and is_from_person(entry):
        return f"{without_file_texts(entry.preface)}\n{entry.text}"
    return entry.text if isinstance(entry, ToolResult) and entry.name in _WEB_TOOLS else ""
