"""Puts an MCP server's questions to the caller, in the chat.

The run is not suspended, because the server's call stays open while it waits for the answer.
"""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp import types

from core.base.errors import UserError
from core.base.text import Phrase, Text, bold, code, italic, lines, plain_text, truncate
from core.delivery.outbox import Outbox
from core.platforms.audience import Audience
from core.platforms.types import Button, ButtonStyle, Post
from core.runs import questions
from core.runs.questions import Question, QuestionBody, Questions, QuestionState
from core.sessions.admins import private_chat
from core.storage.sqlite import StorageError, Tx
from core.tools.mcp.forms import FormField, fields_of
from core.tools.mcp.servers import McpConnection
from core.tools.polling import wait_while
from core.tools.tool import ToolContext

MAX_BUTTONS = 10
MAX_LABEL_LENGTH = 40
# What the buttons answer with. The colon keeps them apart from a typed value.
_ACCEPT, _DECLINE, _SKIP = ":accept", ":decline", ":skip"


class _NotAnswered(Exception):
    def __init__(self, result: types.ElicitResult) -> None:
        self.result = result


@dataclass(frozen=True)
class Elicitation:
    """One request of a server for input, during one tool call."""

    ctx: ToolContext
    server: McpConnection
    params: types.ElicitRequestParams

    async def run(self) -> types.ElicitResult:
        try:
            if isinstance(self.params, types.ElicitRequestURLParams):
                await self._confirm(await self._show_link(self.params.url), Phrase("Done"))
                return types.ElicitResult(action="accept")
            fields = fields_of(self.params.requested_schema)
            if not fields:
                await self._confirm(None, Phrase("Confirm"))
            values = {field.name: await self._fill(field) for field in fields}
        except _NotAnswered as ended:
            return ended.result
        return types.ElicitResult(action="accept", content={k: v for k, v in values.items() if v is not None})

    async def _show_link(self, url: str) -> Text:
        """Return what the question says about a link. It may open the caller's account, so a room never sees it."""
        execution = self.ctx.execution
        if execution.audience == Audience.person(execution.caller.id):
            return url
        chat = await execution.services.db.read(partial(private_chat, person=execution.caller.id))
        if chat is None:
            raise UserError("The server has a private link for the user. They must ask again in a private chat.")
        await execution.services.get(Outbox).send(chat, Post(lines(self._heading, url)))
        return Phrase("I sent you the link in private.")

    async def _confirm(self, detail: Text | None, label: Text) -> None:
        if await self._ask(detail, None, [(label, _ACCEPT)]) != _ACCEPT:
            raise _NotAnswered(types.ElicitResult(action="decline"))

    async def _fill(self, field: FormField) -> Any:
        """Ask until the answer fits. Returns None for a field that is skipped and has no default."""
        default, fault = field.schema.get("default"), None
        while (answer := await self._ask(bold(field.label), fault, _answers_for(field), field)) != _SKIP:
            try:
                return field.parse(answer)
            except UserError as error:
                fault = error.text
        return default

    @property
    def _heading(self) -> Text:
        name = self.ctx.execution.caller.name
        return lines(Phrase("{name}, {server} asks:", name=name, server=self.server.name), self.params.message)

    async def _ask(
        self, detail: Text | None, fault: Text | None, answers: list[tuple[Text, str]], field: FormField | None = None
    ) -> str:
        """Show one question, with a button for each of `answers`, and return the answer."""
        execution, question_id = self.ctx.execution, questions.new_id()
        choices = tuple(field.options) if field else ()
        subject = lines(self._heading, detail)
        numbered = (f"{number}. {choice}" for number, choice in enumerate(choices, 1))
        buttons = [(Button(label, f"/answer {question_id} {answer}"),) for label, answer in answers]
        buttons.append((Button(Phrase("Decline"), f"/answer {question_id} {_DECLINE}", ButtonStyle.DANGER),))
        hints: list[Text] = [italic(_hint(field))] if field else []
        if field and not execution.spec.source.is_conversation:  # a plain message would not reach this run
            hints.append(code(f"/answer {question_id} …"))
        post = Post(lines(fault, subject, *numbered, *hints), tuple(buttons))
        body = QuestionBody(plain_text(subject), choices, only_caller=self.server.is_personal)
        asker, call = execution.services.get(Questions), f"{self.ctx.key}:input"
        withdraw = partial(asker.withdraw, run=execution.run, call=call)

        def ask(tx: Tx) -> None:
            withdraw(tx)  # a crash may have left one open
            asker.ask(
                tx, execution.run, call, question_id, body, post, execution.profile.settings.agent.clarify_timeout
            )

        try:
            await execution.services.db.write(ask)
            asked = await self._wait_until_closed(question_id)
        except asyncio.CancelledError:  # the server has stopped waiting
            with contextlib.suppress(StorageError):
                await asyncio.shield(execution.services.db.write(withdraw))
            raise
        if asked is None or asked.state is not QuestionState.ANSWERED:
            raise _NotAnswered(types.ElicitResult(action="cancel"))
        if asked.answer == _DECLINE:
            raise _NotAnswered(types.ElicitResult(action="decline"))
        return asked.answer

    async def _wait_until_closed(self, question_id: str) -> Question | None:
        def is_open(tx: Tx) -> bool:
            question = questions.get(tx, question_id)
            return question is not None and question.state is QuestionState.OPEN

        await wait_while(self.ctx.execution, is_open)
        return await self.ctx.execution.services.db.read(partial(questions.get, question_id=question_id))


def _answers_for(field: FormField) -> list[tuple[Text, str]]:
    """Return the label and the answer of each of a field's buttons."""
    answers: list[tuple[Text, str]] = []
    if field.schema.get("type") == "boolean":
        answers += [(Phrase("Yes"), "yes"), (Phrase("No"), "no")]
    elif len(field.options) <= MAX_BUTTONS and not field.takes_several:
        for number, label in enumerate(field.options, 1):
            answers.append((truncate(f"{number}. {label}", MAX_LABEL_LENGTH), str(number)))
    if (default := field.schema.get("default")) is not None:
        shown = truncate(json.dumps(default, ensure_ascii=False), MAX_LABEL_LENGTH)
        answers.append((Phrase("Use {value}", value=shown), _SKIP))
    elif not field.is_required:
        answers.append((Phrase("Skip"), _SKIP))
    return answers


def _hint(field: FormField) -> Text:
    if field.takes_several:
        return Phrase("Write one or more, with commas between them.")
    is_choice = field.options or field.schema.get("type") == "boolean"
    return Phrase("Choose one.") if is_choice else Phrase("Write your answer.")
