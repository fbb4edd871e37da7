"""Renders the news about a card's pull request for a chat."""

from core.base.text import Formatted, Phrase, Style, Text, code, italic, lines, truncate_line
from core.kanban.cards.card import Card, Json
from core.kanban.cards.pull_requests import News
from core.kanban.cards.rounds import RoundCause

_CAUSES = {
    RoundCause.REVIEW: Phrase("a review comment"),
    RoundCause.CHECK: Phrase("a failed check"),
    RoundCause.REPLY: Phrase("a reply"),
    RoundCause.BRANCH_MOVED: Phrase("new commits on its branch"),
}


def format_link(url: str) -> Text:
    return Formatted(Style.LINK, url, url)


def format_news(card: Card, name: Text, payload: Json) -> Text:
    """Render the payload of a `pull_request` event. `name` names the card."""
    link = format_link(url) if (url := payload.get("url")) else None
    match News(payload["action"]):
        case News.NO_COMMITS:
            return Phrase("There is no pull request, because nothing was changed: {card}", card=name)
        case News.OPENED:
            hint = italic(Phrase("To ask for changes, review it, or reply to this message."))
            return lines(Phrase("🔀 Draft pull request: {card}", card=name), link, hint)
        case News.PUSHED:
            return lines(Phrase("🔀 New commits were pushed: {card}", card=name), link)
        case News.SENT_BACK:
            cause, number, limit = _CAUSES[RoundCause(payload["cause"])], payload["round"], payload["limit"]
            return Phrase(
                "🔁 Round {number} of {limit}, after {cause}: {card}",
                number=number,
                limit=limit,
                cause=cause,
                card=name,
            )
        case News.OUT_OF_ROUNDS:
            heading = Phrase("✋ No rounds are left (the limit is {limit}): {card}", limit=payload["limit"], card=name)
            command = code(f"/kanban reopen {card.id} TEXT")
            return lines(
                heading, link, Phrase("Take it over, or send the worker back with {command}.", command=command)
            )
        case News.FAILED:
            heading = Phrase("⚠️ The pull request is held up, and will be tried again: {card}", card=name)
            return lines(heading, truncate_line(payload["error"], 1000))
        case News.MERGED:
            return lines(Phrase("🎉 Merged: {card}", card=name), link)
        case News.CLOSED:
            return lines(Phrase("✖️ Closed without merging: {card}", card=name), link)
        case News.NOT_PUSHED:
            return Phrase("The last commits were not pushed, because the pull request has ended: {card}", card=name)
