"""Turns messages into JSON data, from which the browser builds elements. No text is ever markup there."""

from typing import Any

from core.base.text import Style
from core.platforms.message_store import StoredMessage
from core.platforms.styled import LINK_SCHEMES, StyledText

Node = str | dict[str, Any]  # text, or a style with its detail and its child nodes


def render(message: StoredMessage) -> dict[str, Any]:
    return {
        "ref": message.ref,
        "at": message.sent_at,
        "from": "person" if message.author else "bot",
        "body": to_nodes(message.body),
        "buttons": [[vars(button) for button in row] for row in message.buttons],
        "files": [{"ref": file.ref, "name": file.name, "size": file.size} for file in message.files],
        "reaction": message.reaction,
    }


def to_nodes(body: StyledText) -> list[Node]:
    """Return the text as a tree, in which each mark is a node."""
    unsafe = (mark for mark in body.marks if mark.style is Style.LINK and not mark.detail.startswith(LINK_SCHEMES))
    body = body.with_links_as_text(unsafe)
    root: list[Node] = []
    parents, position = [(root, len(body.text))], 0  # the children of each open node, and where it ends

    def add_text_until(offset: int) -> None:
        nonlocal position
        while position < offset:
            children, end = parents[-1]
            children.append(body.text[position : min(end, offset)])
            position = min(end, offset)
            while len(parents) > 1 and parents[-1][1] <= position:
                parents.pop()

    for mark in body.marks:
        add_text_until(mark.start)
        children: list[Node] = []
        parents[-1][0].append({"style": mark.style, "detail": mark.detail, "children": children})
        parents.append((children, mark.end))
    add_text_until(len(body.text))
    return root
