"""The marker with which a model says that it has nothing to post, and the forms in which models write it."""

import re

SILENT = "[SILENT]"

_WORDS = ("SILENT", "NO_REPLY", "NO REPLY")
_DECORATION = "*_`. \t"
_BRACKETED = r"[*_`]{0,3}\[(?i:silent|no[_ ]reply)\][*_`]{0,3}"
# The marker as a sentence of its own, before or after a remark. Inside a sentence it is only being talked about.
_FIRST = re.compile(rf"{_BRACKETED}(?:[.:]|[ \t]*(?:$|[\nA-Z(—–-]))")
_LAST = re.compile(rf"(?:^|\n|[.!?。！？] ?){_BRACKETED}\.?$")
_MAX_MARKER_LENGTH = 30


def is_silent(answer: str) -> bool:
    """Return whether an answer is empty, or is the marker with at most a remark on why there is nothing to say."""
    text = answer.strip()
    bare = text.strip(_DECORATION)
    # Without a bracket it must be in capitals, because "Silent." can be a real answer.
    is_marker = bare in ("", *_WORDS) or (bare.startswith("[") and bare.strip("[]").upper() in _WORDS)
    return is_marker or bool(_FIRST.match(text) or _LAST.search(text[-_MAX_MARKER_LENGTH:]))


def without_marker(unfinished: str) -> str:
    """Return the part of a growing answer that can be shown, whether or not the answer turns out to be silent."""
    text = unfinished.strip()
    if _could_become_marker(text) or re.match(_BRACKETED, text):
        return ""
    start = text.rfind("[", -_MAX_MARKER_LENGTH)
    return text[:start].rstrip("*_` \t\n") if start >= 0 and _could_become_marker(text[start:]) else unfinished


def _could_become_marker(text: str) -> bool:
    bare = text.strip(_DECORATION)
    start = bare.strip("[]").upper() if bare.startswith("[") else bare
    return any(word.startswith(start) for word in _WORDS)
