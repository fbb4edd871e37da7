"""Writes out what a person sees in a Telegram message besides its text and its file."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiogram.types import Checklist, Contact, ExternalReplyInfo, Location, Message, Poll

# The keys of a rich message's tree that hold what is shown.
RICH_TEXT_KEYS = (
    *("label", "summary", "text", "alternative_text", "expression", "button", "blocks", "items", "buttons"),
    *("caption", "credit"),
)
RICH_MEDIA_KEYS = ("animation", "audio", "document", "photo", "video", "voice_note")


def describe_content(message: Message | ExternalReplyInfo) -> list[str]:
    """Return a line, or several, for each part of the message that has a reader."""
    parts = (read(value) for field, read in READERS.items() if (value := getattr(message, field, None)))
    return list(filter(None, parts))


def origin_name(origin: Any) -> str:
    """Return who first wrote a message that was forwarded, or is quoted from another chat."""
    if origin.type == "hidden_user":
        return str(origin.sender_user_name)
    if origin.type == "user":
        return str(origin.sender_user.full_name)
    chat = origin.chat if origin.type == "channel" else origin.sender_chat
    return _join(chat.full_name, origin.author_signature)


def _join(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _left_out(what: str) -> str:
    return f"[Left out: {what}]"


def _location(location: Location) -> str:
    return f"[{'Live location' if location.live_period else 'Location'} {location.latitude}, {location.longitude}]"


def _contact(contact: Contact) -> str:
    card = f"\n{contact.vcard}" if contact.vcard else ""
    return f"[Contact {_join(contact.full_name, contact.phone_number)}]{card}"


def _poll(poll: Poll) -> str:
    lines = [f"[{'Closed poll' if poll.is_closed else 'Poll'}] {poll.question}", poll.description]
    for position, option in enumerate(poll.options):
        is_correct = position in (poll.correct_option_ids or ())
        lines.append(f"- {option.text} (votes: {option.voter_count}{', correct' if is_correct else ''})")
    lines.append(poll.explanation)
    if poll.media or poll.explanation_media or any(option.media for option in poll.options):
        lines.append(_left_out("the poll's media"))
    return "\n".join(filter(None, lines))


def _checklist(checklist: Checklist) -> str:
    tasks = (f"- [{'x' if task.completion_date else ' '}] {task.text}" for task in checklist.tasks)
    return "\n".join((f"[Checklist] {checklist.title}", *tasks))


def _buttons(keyboard: Any) -> str:
    buttons = (button for row in keyboard.inline_keyboard for button in row)
    return f"[Buttons: {_join(*(f'{each.text} ({each.url})' if each.url else each.text for each in buttons))}]"


def _rich_text(node: Any, separator: str = "\n") -> str:
    """Write out a rich message, which is a tree of blocks and of inline text."""
    if isinstance(node, list):
        return separator.join(filter(None, (_rich_text(item, separator) for item in node)))
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    lines = [_left_out(f"an embedded {key.replace('_', ' ')}") for key in RICH_MEDIA_KEYS if key in node]
    if place := node.get("location"):
        lines.append(f"[Location {place['latitude']}, {place['longitude']}]")
    lines += (" | ".join(map(_rich_text, row)) for row in node.get("cells", ()))
    lines += (
        _rich_text(node[key], "\n" if key in ("blocks", "items", "buttons") else "")
        for key in RICH_TEXT_KEYS
        if key in node
    )
    text = (" " if "label" in node else "\n").join(filter(None, lines))
    if node.get("is_checked"):
        text += " [checked]"
    return f"{text} ({node['url']})" if "url" in node else text


# By field of a message. A venue comes with a `location` too.
READERS: dict[str, Callable[[Any], str]] = {
    "rich_message": lambda rich: _rich_text(rich.model_dump(exclude_none=True, warnings=False)).strip(),
    "sticker": lambda sticker: f"[Sticker {sticker.emoji or ''}]",
    "venue": lambda venue: f"[Place {venue.title}, {venue.address}]",
    "location": _location,
    "contact": _contact,
    "poll": _poll,
    "checklist": _checklist,
    "dice": lambda dice: f"[Dice {dice.emoji}, showing {dice.value}]",
    "game": lambda game: f"[Game {_join(game.title, game.description, game.text)}]",
    "invoice": lambda invoice: (
        f"[Invoice {invoice.title}, {invoice.description}, "
        f"for {invoice.total_amount} of the smallest unit of {invoice.currency}]"
    ),
    "audio": lambda audio: f"[Audio {title}]" if (title := _join(audio.performer, audio.title)) else "",
    "giveaway": lambda it: f"[Giveaway {_join(it.prize_description, f'for {it.winner_count} winners')}]",
    "giveaway_winners": lambda it: f"[Giveaway won by {_join(*(user.full_name for user in it.winners))}]",
    "live_photo": lambda _: _left_out("the motion of a live photo"),
    "paid_media": lambda _: _left_out("paid media, which bots cannot open"),
    "story": lambda story: _left_out(f"a story by {story.chat.full_name}, which bots cannot open"),
    "reply_to_story": lambda _: _left_out("the story that this replies to, which bots cannot open"),
    "reply_markup": _buttons,
}
