"""Typed commands on platforms whose clients keep a leading slash for themselves."""

import re

TEXT_COMMAND = re.compile(r"[!！/／](?=[A-Za-z][\w-]*(?:\s|[.!?]*$))")
