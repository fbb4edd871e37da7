"""Estimates of tokens, for when the provider has not counted them."""

from core.models.messages import Assistant, Message, User
from core.models.model import Request

BYTES_PER_TOKEN = 4  # about right for English, code and Chinese alike
IMAGE_TOKENS = 1500


def in_text(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def in_message(message: Message) -> int:
    if isinstance(message, Assistant):
        return in_text(message.text) + sum(in_text(call.name + call.arguments) for call in message.calls)
    preface = message.preface if isinstance(message, User) else ""
    return in_text(preface + message.text) + IMAGE_TOKENS * len(message.images)


def in_request(request: Request) -> int:
    tools = sum(in_text(f"{tool.name} {tool.description} {tool.parameters}") for tool in request.tools)
    return in_text(request.system + request.aside) + tools + sum(map(in_message, request.messages))
