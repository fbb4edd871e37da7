"""Asking the user a question in the middle of a run."""

from core.chat.vocabulary import Button, Post
from core.refusal import Refusal
from core.runs import questions
from core.runs.questions import Query, Questions, Standing
from core.runs.run import Wait
from core.text import Markdown, Phrase, italic, lines, shortened
from core.tools.tool import Effect, ToolContext, tool

MOST_CHOICES = 10
LONGEST_LABEL = 40


@tool(toolset="clarify", effect=Effect.REPEATABLE, offered=lambda turn: turn.work.attended)
async def clarify(ctx: ToolContext, question: str, choices: list[str] | None = None) -> str:
    """Ask the user and wait for the answer."""
    turn, offered = ctx.turn, tuple(choice.strip() for choice in choices or () if choice.strip())
    if not question.strip() or len(offered) > MOST_CHOICES:
        raise Refusal("Give a question, and at most {count} choices.", count=MOST_CHOICES)
    asked = await turn.services.db.read(lambda tx: questions.asked_by(tx, turn.run.id, ctx.key))
    if asked is None:
        question_id, seconds = questions.new_id(), turn.profile.settings.agent.clarify_timeout
        # Masked first, because a secret that a label cuts short would no longer be recognised.
        query = Query(question, tuple(map(turn.services.secrets.mask, offered)))
        post = _post(question_id, query)
        raise Wait(
            lambda tx: turn.services.get(Questions).ask(tx, turn.run, ctx.key, question_id, query, post, seconds)
        )
    if asked.standing is Standing.OPEN:
        raise Wait(lambda tx: turn.services.get(Questions).go_on_waiting(tx, asked.id))
    if asked.standing is not Standing.ANSWERED:
        raise Refusal("Nobody answered. Go on only if there is a safe choice, and say what you assumed.")
    return f"The user answered: {asked.answer}"


def _post(question_id: str, query: Query) -> Post:
    numbered = {number: f"{number}. {choice}" for number, choice in enumerate(query.choices, 1)}
    hint = Phrase("Choose one, or write your own answer.") if numbered else Phrase("Write your answer.")
    buttons = tuple(
        (Button(shortened(text, LONGEST_LABEL), f"/answer {question_id} {number}"),)
        for number, text in numbered.items()
    )
    return Post(lines(Markdown(query.subject), *numbered.values(), italic(hint)), buttons)
