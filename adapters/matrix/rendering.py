"""Renders a message as the content of a Matrix event: plain text, with HTML beside it if it has styles."""

import json
from html import escape
from urllib.parse import quote

from adapters.matrix.events import ACTIONS, EDIT, RELATES_TO, THREAD, Json
from core.base.text import Style, truncate
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import Mark, StyledText, StyledTextBuilder
from core.platforms.types import Address

# An event may have 65,536 bytes. Encryption adds a third, and the buttons and the envelope need space too.
MAX_BODY_BYTES = 36_000
COMMAND_PREFIX = "!"
NUMBER_KEYS = (*(f"{digit}\ufe0f\u20e3" for digit in range(1, 10)), "🔟")
_MAX_EDIT_FALLBACK = 200  # characters that a client which cannot apply an edit shows of it
_TAGS = {Style.BOLD: "strong", Style.ITALIC: "em", Style.STRIKE: "del", Style.CODE: "code", Style.QUOTE: "blockquote"}
_BLOCKS = (Style.BLOCK, Style.QUOTE, Style.HEADING)


def fits(body: StyledText) -> bool:
    """The HTML always counts, because a button would add it to a text that has no styles."""
    both_forms = [body.without_styles().text, _render_html(body)]
    return len(json.dumps(both_forms, ensure_ascii=False).encode()) <= MAX_BODY_BYTES


def render_message(message: OutgoingMessage) -> Json:
    """Render a message with a line for each button, which says what to react with or to type.

    A reaction is never encrypted, so its key is a number and not the button's label.
    """
    builder, actions = StyledTextBuilder(), dict[str, str]()
    builder.extend(message.body)
    for index, button in enumerate(button for row in message.buttons for button in row):
        key = NUMBER_KEYS[index] if index < len(NUMBER_KEYS) else f"{index + 1}."
        builder.add(("\n" if actions else "\n\n") + f"{key} {button.label} · ")
        builder.open(Style.CODE)
        builder.add(COMMAND_PREFIX + button.action.removeprefix("/"))
        builder.close()
        actions[key] = button.action
    return render_text(builder.build()) | {ACTIONS: actions}


def render_text(body: StyledText) -> Json:
    """With `m.mentions` present, no name or `@room` in the text notifies anyone."""
    mentioned = list(dict.fromkeys(mark.detail for mark in body.marks if mark.style is Style.MENTION))
    content: Json = {
        "msgtype": "m.text",
        "body": body.without_styles().text,
        "m.mentions": {"user_ids": mentioned} if mentioned else {},
    }
    if body.marks:
        content |= {"format": "org.matrix.custom.html", "formatted_body": _render_html(body)}
    return content


def render_edit(ref: str, content: Json, shown: Json) -> Json:
    """Return the event that replaces a message. It notifies only those whom the `shown` content did not mention."""
    told = shown.get("m.mentions", {}).get("user_ids", ())
    new_mentions = [user for user in content["m.mentions"].get("user_ids", ()) if user not in told]
    return {
        "msgtype": "m.text",
        "body": "* " + truncate(content["body"], _MAX_EDIT_FALLBACK),
        "m.mentions": {"user_ids": new_mentions} if new_mentions else {},
        "m.new_content": content,
        RELATES_TO: {"rel_type": EDIT, "event_id": ref},
    }


def placed(content: Json, to: Address) -> Json:
    """Add the relation that puts a message in its thread, and under the message that it answers."""
    relation: Json = {"m.in_reply_to": {"event_id": target}} if (target := to.reply_to or to.thread) else {}
    if to.thread:
        relation |= {"rel_type": THREAD, "event_id": to.thread, "is_falling_back": target == to.thread}
    return content | {RELATES_TO: relation} if relation else content


def permalink(*ids: str) -> str:
    return "https://matrix.to/#/" + "/".join(quote(each, safe="!$@:") for each in ids)


def _render_html(body: StyledText) -> str:
    pieces: list[str] = []
    open_marks: list[Mark] = []
    position, follows_block = 0, False

    def write_until(end: int, at_block: bool) -> None:
        nonlocal position, follows_block
        text = body.text[position:end]
        if any(mark.style is Style.BLOCK for mark in open_marks):
            pieces.append(escape(text, quote=False))
        else:  # a block element brings its own line breaks
            text = text.lstrip("\n") if follows_block else text
            pieces.append(_escape_lines(text.rstrip("\n") if at_block else text))
        position, follows_block = end, at_block or (follows_block and not text)

    def close_until(offset: int) -> None:
        while open_marks and open_marks[-1].end <= offset:
            write_until(open_marks[-1].end, open_marks[-1].style in _BLOCKS)
            pieces.append(_tags(open_marks.pop())[1])

    for mark in body.marks:
        close_until(mark.start)
        write_until(mark.start, mark.style in _BLOCKS)
        pieces.append(_tags(mark)[0])
        open_marks.append(mark)
    close_until(len(body.text))
    write_until(len(body.text), False)
    return "".join(pieces)


def _escape_lines(text: str) -> str:
    """Keep line breaks, and the spaces that indent a list, both of which HTML would collapse."""
    return escape(text, quote=False).replace("  ", "\xa0 ").replace("\n", "<br>")


def _tags(mark: Mark) -> tuple[str, str]:
    match mark.style:
        case Style.BLOCK:
            language = f' class="language-{escape(mark.detail)}"' if mark.detail else ""
            return f"<pre><code{language}>", "</code></pre>"
        case Style.LINK:
            return f'<a href="{escape(mark.detail)}">', "</a>"
        case Style.MENTION:
            return f'<a href="{escape(permalink(mark.detail))}">', "</a>"
        case Style.HEADING:
            tag = f"h{int(mark.detail or 1)}"
        case _:
            tag = _TAGS[mark.style]
    return f"<{tag}>", f"</{tag}>"
