"""Masks known secrets in what is shown or stored. A file or a tool call that holds one is refused, never altered."""

import json
import re
from collections.abc import Iterable

from core.base.errors import UserError

MASK = "[redacted]"
MIN_SECRET_LENGTH = 8
_WORD = re.compile(r"[A-Za-z][a-z]{,14}|[A-Z]{,15}")
_SECRET_NAME = re.compile(
    r"""( (API_?KEY | PASSWORD | PASSWD | PASSPHRASE | (^|[_-])(TOKEN|SECRET)) (_\d+)?
    | (^|[_-])(KEY|PASS|PAT|AUTHORIZATION) | _PWD | _KEY_BASE )$""",
    re.IGNORECASE | re.VERBOSE,
)


def is_secret_name(name: str) -> bool:
    """Return whether a variable, setting or header with this name is likely to hold a secret."""
    if name.upper().endswith("SSH_KEY"):  # holds the path of a key, not the key
        return False
    return bool(_SECRET_NAME.search(name))


def could_be_key(value: str) -> bool:
    """Return whether a value is worth masking.

    Masking a short value or a plain word, such as `postgres`, would mangle ordinary text and give the value away.
    """
    return len(value) >= MIN_SECRET_LENGTH and not _WORD.fullmatch(value)


class Secrets:
    """Every secret that this process has seen. A secret stays masked after it is removed from the config."""

    def __init__(self) -> None:
        self._values: tuple[str, ...] = ()

    def add(self, values: Iterable[str]) -> None:
        new = [value for value in values if could_be_key(value)]
        json_escaped = [json.dumps(value, ensure_ascii=False)[1:-1] for value in new]
        known = {*self._values, *new, *json_escaped}
        self._values = tuple(sorted(known, key=len, reverse=True))  # longest first: one may contain another

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def found_in(self, content: bytes) -> bool:
        return any(value.encode(errors="replace") in content for value in self._values)

    def check_file(self, name: str, content: bytes) -> None:
        """Raise `UserError` if a file that is to be sent or shared holds a secret."""
        if self.found_in(content):
            raise UserError("{name} holds one of the gateway's secrets, so it cannot be sent or shared.", name=name)

    def mask_unfinished(self, text: str) -> str:
        """Mask a text that is still growing, and remove an ending that may be the start of a secret."""
        text = self.mask(text)
        end = len(text)
        for value in self._values:
            start = text.find(value[0], max(0, len(text) - len(value)), end)
            while start >= 0 and not value.startswith(text[start:]):
                start = text.find(value[0], start + 1, end)
            if start >= 0:
                end = start
        return text[:end]
