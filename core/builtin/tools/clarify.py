"""The `clarify` tool, which asks the user a question and suspends the run until it is answered."""

from core.base.errors import UserError
from core.base.text import Markdown, Phrase, italic, lines, truncate
from core.builtin.tools import conditions
from core.platforms.types import Button, Post
from core.runs import questions
from core.runs.questions import QuestionBody, Questions, QuestionState
from core.runs.run import SuspendRun
from core.tools.tool import Effect, ToolContext, tool

MAX_CHOICES = 10
MAX_CHARACTERS = 16_000  # with its choices; a post with buttons is shown whole, however long it is
MAX_LABEL_LENGTH = 40


@tool(toolset="clarify", effect=Effect.REPEATABLE, available_if=conditions.is_attended)
async def clarify(ctx: ToolContext, question: str, choices: list[str] | None = None) -> str:
    """Ask the user and wait for the answer."""
    execution = ctx.execution
    offered = tuple(choice.strip() for choice in choices or () if choice.strip())
    if not question.strip() or len(offered) > MAX_CHOICES:
        raise UserError("Give a question, and at most {count} choices.", count=MAX_CHOICES)
    if len(question) + sum(map(len, offered)) > MAX_CHARACTERS:
        raise UserError("Keep the question and its choices under {count} characters.", count=MAX_CHARACTERS)
    asked = await execution.services.db.read(lambda tx: questions.get_for_call(tx, execution.run.id, ctx.key))
    if asked is None:
        question_id, seconds = questions.new_id(), execution.profile.settings.agent.clarify_timeout
        # Mask first, because a secret in a truncated label would no longer be recognised.
        body = QuestionBody(question, tuple(map(execution.services.secrets.mask, offered)))
        post = _render_question(question_id, body)
        raise SuspendRun(
            lambda tx: execution.services.get(Questions).ask(
                tx, execution.run, ctx.key, question_id, body, post, seconds
            )
        )
    if asked.state is QuestionState.OPEN:
        raise SuspendRun(lambda tx: execution.services.get(Questions).wake_if_closed(tx, asked.id))
    if asked.state is not QuestionState.ANSWERED:
        raise UserError("Nobody answered. Go on only if there is a safe choice, and say what you assumed.")
    return f"The user answered: {asked.answer}"


def _render_question(question_id: str, body: QuestionBody) -> Post:
    numbered = {number: f"{number}. {choice}" for number, choice in enumerate(body.choices, 1)}
    hint = Phrase("Choose one, or write your own answer.") if numbered else Phrase("Write your answer.")
    buttons = tuple(
        (Button(truncate(text, MAX_LABEL_LENGTH), f"/answer {question_id} {number}"),)
        for number, text in numbered.items()
    )
    return Post(lines(Markdown(body.subject), *numbered.values(), italic(hint)), buttons)
