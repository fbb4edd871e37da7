"""Writes out what a person sees in a Discord message besides its files."""

from collections.abc import Iterator
from typing import Any

import discord

# The attributes of a component that hold text, and those that hold other components.
COMPONENT_TEXTS = ("content", "label", "placeholder", "name", "description")
COMPONENT_CHILDREN = ("children", "items", "options", "component", "accessory")


def describe_content(message: discord.Message | discord.MessageSnapshot) -> Iterator[str]:
    """Yield the parts of a message that follow its text. They may hold Discord's markup for mentions."""
    yield from (f":{sticker.name}:" for sticker in message.stickers)
    for embed in message.embeds:
        yield from filter(None, _embed(embed))
    for component in getattr(message, "components", ()):  # the SDK leaves it unset if Discord sends none
        yield from filter(None, _component(component))
    yield from (f"[{file.filename} shows: {file.description}]" for file in message.attachments if file.description)
    if isinstance(message, discord.MessageSnapshot):
        return
    if message.poll:
        yield f"[{'Closed poll' if message.poll.is_finalised() else 'Poll'}] {message.poll.question}"
        yield from (f"- {answer.text} (votes: {answer.vote_count})" for answer in message.poll.answers)
    if message.activity:
        yield f"[Left out: an invitation to {message.application.name if message.application else 'an activity'}]"
    for forwarded in message.message_snapshots:  # quoted, so that a forwarded command is not run
        text = "\n".join(filter(None, (forwarded.content, *describe_content(forwarded))))
        yield from (f"> {line}" for line in text.splitlines())


def describe_reactions(message: discord.Message) -> str:
    """Return a line with the reactions of everyone but the bot, if there are any."""
    counts = ((getattr(each.emoji, "name", each.emoji), each.count - each.me) for each in message.reactions)
    shown = ", ".join(f"{emoji} {count}" for emoji, count in counts if count)
    return f"[Reactions: {shown}]" if shown else ""


def _with_url(text: str | None, url: str | None) -> str:
    return f"{text} ({url})" if text and url else text or ""


def _embed(embed: discord.Embed) -> Iterator[str | None]:
    if embed.type in ("link", "article", "video", "image", "gifv"):  # Discord made it from a link in the text
        if preview := ": ".join(filter(None, (embed.provider.name, embed.author.name, embed.title, embed.description))):
            yield f"[Link preview: {preview}]"
        return
    yield _with_url(embed.author.name, embed.author.url)
    yield _with_url(embed.title, embed.url)
    yield embed.description
    yield from (f"{field.name}: {field.value}" for field in embed.fields)
    yield from (f"[Media at {media.url}]" for media in (embed.image, embed.thumbnail, embed.video) if media.url)
    yield embed.footer.text
    if embed.timestamp:
        yield f"{embed.timestamp:%Y-%m-%d %H:%M %Z}"


def _component(component: Any) -> Iterator[str]:
    text = ": ".join(filter(None, (getattr(component, name, None) for name in COMPONENT_TEXTS)))
    if isinstance(component, discord.Button):
        yield f"[Button: {_with_url(text or str(component.emoji or ''), component.url)}]"
    elif media := getattr(component, "media", None):
        yield f"[Media at {media.url}] {text}".rstrip()
    else:
        yield text
    for name in COMPONENT_CHILDREN:
        children = getattr(component, name, None) or []
        for child in children if isinstance(children, list) else [children]:
            yield from _component(child)
