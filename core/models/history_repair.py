"""Repairs a message history so that providers accept it. Otherwise one bad entry would block its session for good."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from core.models.messages import Assistant, Message, ToolResult, User

NO_RESULT = "No result was recorded, so it is not known whether this call ran."
FILLER_FIRST_MESSAGE = User("(The conversation continues.)")
FILLER_LAST_MESSAGE = User("(Go on.)")
EMPTY_TEXT = "(empty)"


def repair_history(messages: Sequence[Message]) -> list[Message]:
    """Return a history in which user and assistant alternate, and each tool call is followed by one result.

    It starts with a user message, and never ends with an assistant message.
    """
    history: list[Message] = []
    for is_assistant, group in groupby(filter(_has_content, messages), lambda message: isinstance(message, Assistant)):
        if is_assistant:
            for answer in group:
                assert isinstance(answer, Assistant)
                _add_answer(history, answer)
        else:
            _add_replies(history, list(group))
    _add_replies(history, [])
    if not history or isinstance(history[-1], Assistant):
        history.append(FILLER_LAST_MESSAGE)
    return history


def _has_content(message: Message) -> bool:
    return not isinstance(message, Assistant) or bool(message.calls or message.text.strip())


def _add_answer(history: list[Message], answer: Assistant) -> None:
    """Append an answer, merging it with the previous message if that is also an answer."""
    _add_replies(history, [])
    if not history:
        history.append(FILLER_FIRST_MESSAGE)
    if isinstance(previous := history[-1], Assistant):
        history[-1] = replace(answer, text=f"{previous.text}\n\n{answer.text}".strip(), raw="")
    else:
        history.append(answer)


def _add_replies(history: list[Message], replies: list[Message]) -> None:
    """Append a result for each call of the last answer, and then the user messages merged into one."""
    if history and isinstance(answer := history[-1], Assistant):
        results = {reply.call_id: reply for reply in replies if isinstance(reply, ToolResult)}
        history += [
            results.get(call.id) or ToolResult(call.id, call.name, NO_RESULT, failed=True) for call in answer.calls
        ]
    if user_messages := [reply for reply in replies if isinstance(reply, User)]:
        text = "\n\n".join(part for user in user_messages for part in (user.preface, user.text) if part.strip())
        history.append(User(text or EMPTY_TEXT, tuple(image for user in user_messages for image in user.images)))
