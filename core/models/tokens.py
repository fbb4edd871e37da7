"""Estimates token counts where the provider has not reported them."""

import math

from core.models.messages import Assistant, Message, User
from core.models.model import ModelRequest

BYTES_PER_TOKEN = 4  # about right for English, code and Chinese alike
IMAGE_TOKENS = 1500


def estimate_text(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def estimate_message(message: Message) -> int:
    if isinstance(message, Assistant):
        return estimate_text(message.text) + sum(estimate_text(call.name + call.arguments) for call in message.calls)
    preface = message.preface if isinstance(message, User) else ""
    return estimate_text(preface + message.text) + IMAGE_TOKENS * len(message.images)


def estimate_request(request: ModelRequest) -> int:
    return _estimate_without_messages(request) + sum(map(estimate_message, request.messages))


def estimate_prompt(request: ModelRequest) -> int:
    """Return the provider's last count for this conversation, plus an estimate for the messages since then.

    If that count was higher than the estimate for the same text, the later messages are taken to be as dense.
    """
    later = 0
    for index, message in reversed(list(enumerate(request.messages))):
        if isinstance(message, Assistant) and message.usage.input:
            estimated = _estimate_without_messages(request) + sum(map(estimate_message, request.messages[:index]))
            density = min(max(message.usage.input / max(estimated, 1), 1), BYTES_PER_TOKEN)  # a token is a byte or more
            return message.usage.input + message.usage.output + math.ceil(later * density)
        later += estimate_message(message)
    return later + _estimate_without_messages(request)


def _estimate_without_messages(request: ModelRequest) -> int:
    return estimate_text("".join([request.system, request.ephemeral_note, *[tool.text for tool in request.tools]]))
