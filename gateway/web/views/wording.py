"""Rewords the commands' messages that name a flag or another command, since the page has neither."""

from core.base.text import Phrase, Text, plain_text

PAGE_WORDING = {
    "{card} waits for {parents}. --force starts it anyway.": "{card} now waits for {parents}. Try again to force it.",
    "{card} is running. Use `kanban reassign --reclaim` to take it from its worker.": (
        "{card} has just started. Press Assign again to stop its worker and assign it."
    ),
    "{card} is claimed, not blocked. `kanban reclaim {card}` gives it to the dispatcher.": (
        "{card} is running by now. Requeue takes it from its worker."
    ),
    "There is no board {slug}. `kanban boards` lists them.": "There is no board {slug}. Choose another.",
    "{card} was already made with that key, so nothing was changed.": (
        "This was already made, as {card}, before your edits. Send it again to make another with them."
    ),
    "Write a worker as PROFILE:TITLE[:SKILL,SKILL], not “{text}”.": "Write a worker as “profile: task”, not “{text}”.",
    "{id} is not a user id. {command} lists the ids.": "{id} is not a user id.",
    "{card} waits for its parents": "{card} stays in Waiting until the cards before it are done.",
}


def for_page(text: Text | int) -> str:
    """Render a command's message as the page shows it."""
    match text:
        case Phrase():
            values = {name: for_page(value) for name, value in text.values.items()}
            if text.template.startswith("{name} must be"):  # `name` is a flag, and the page has a field of that name
                values["name"] = values["name"].removeprefix("--").replace("-", " ")
            return PAGE_WORDING.get(text.template, text.template).format_map(values)
        case tuple():
            return "".join(map(for_page, text))
        case _:
            return plain_text(text)
