"""Makes any stored history into one that providers accept, so that old damage cannot wedge a session."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from core.models.messages import Assistant, Message, ToolResult, User

NO_RESULT = "No result was recorded, so it is not known whether this call ran."
FILLER_FIRST_MESSAGE = User("(The conversation continues.)")
FILLER_LAST_MESSAGE = User("(Go on.)")
EMPTY_TEXT = "(empty)"


def repair_history(messages: Sequence[Message]) -> list[Message]:
    """Users and the assistant take turns, from a user's message on, and each call is followed by its one result."""
    out: list[Message] = []
    for is_assistant, group in groupby(filter(_has_content, messages), lambda message: isinstance(message, Assistant)):
        if is_assistant:
            for answer in group:
                assert isinstance(answer, Assistant)
                _add_answer(out, answer)
        else:
            _add_replies(out, list(group))
    _add_replies(out, [])
    return out if out and not isinstance(out[-1], Assistant) else [*out, FILLER_LAST_MESSAGE]


def _has_content(message: Message) -> bool:
    return not isinstance(message, Assistant) or bool(message.calls or message.text.strip())


def _add_answer(out: list[Message], answer: Assistant) -> None:
    _add_replies(out, [])
    if not out:
        out.append(FILLER_FIRST_MESSAGE)
    if isinstance(previous := out[-1], Assistant):
        out[-1] = replace(answer, text=f"{previous.text}\n\n{answer.text}".strip(), raw="")
    else:
        out.append(answer)


def _add_replies(out: list[Message], replies: list[Message]) -> None:
    if out and isinstance(asked := out[-1], Assistant):
        results = {reply.call_id: reply for reply in replies if isinstance(reply, ToolResult)}
        out += [results.get(call.id) or ToolResult(call.id, call.name, NO_RESULT, failed=True) for call in asked.calls]
    if said := [reply for reply in replies if isinstance(reply, User)]:
        text = "\n\n".join(part for user in said for part in (user.preface, user.text) if part.strip())
        out.append(User(text or EMPTY_TEXT, tuple(image for user in said for image in user.images)))
