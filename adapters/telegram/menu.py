"""Sets the command menu, within Telegram's limits.

The two methods are defined here with plain fields, because aiogram's own load a model for every kind of scope.
"""

import json
import re
from collections.abc import Sequence

import adapters.telegram.lazy_aiogram  # noqa: F401

# isort: split
from aiogram.methods import TelegramMethod

from core.base.text import truncate
from core.platforms.adapter import MenuItem

MAX_COMMANDS = 100
MAX_DESCRIPTION_LENGTH = 256
# Telegram does not document these two. It refuses a whole menu that is a little over either.
MAX_TOTAL_LENGTH = 4000
MAX_TOTAL_BYTES = 7500


class SetMenu(TelegramMethod[bool]):
    __returning__ = bool
    __api_method__ = "setMyCommands"

    commands: list[dict[str, str]]


class DeleteMenu(TelegramMethod[bool]):
    __returning__ = bool
    __api_method__ = "deleteMyCommands"

    scope: dict[str, str | int]


def fit_menu(items: Sequence[MenuItem]) -> list[dict[str, str]]:
    """Return the commands whose names Telegram accepts, with the longest descriptions shortened until all fit."""
    named = [(item.name.replace("-", "_"), item.summary) for item in items]
    valid = [(name, summary) for name, summary in named if re.fullmatch(r"[a-z0-9_]{1,32}", name)][:MAX_COMMANDS]
    for length in range(MAX_DESCRIPTION_LENGTH, 0, -4):
        menu = [{"command": name, "description": truncate(summary or name, length)} for name, summary in valid]
        size = len(json.dumps(menu, ensure_ascii=False, separators=(",", ":")).encode())
        if size <= MAX_TOTAL_BYTES and sum(len(each["description"]) for each in menu) <= MAX_TOTAL_LENGTH:
            break
    return menu
