"""Asks a model once more, with a note, when sending the same request again would get the same useless answer."""

from dataclasses import replace

from core.models.errors import CallWrittenAsText, EmptyAnswer, ModelError
from core.models.messages import Assistant, ToolResult
from core.models.model import DeltaListener, ModelRequest, Restart, ignore_delta
from core.models.wrappers import ModelWrapper

EMPTY_NOTE = "[Your answer was empty. Continue the task, or if it is done, say so in a sentence.]"
MARKUP_NOTE = (
    "[You wrote a tool call as text, so it was not run. Make it as a real tool call, or answer without tools.]"
)


class RepromptingModel(ModelWrapper):
    """Handles a tool call that was written as text, and an empty answer after a tool result.

    Claude and GLM send the latter when they hold that the words before their call were the answer.
    """

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        try:
            return await self.inner.answer(request, listener)
        except CallWrittenAsText:
            note = MARKUP_NOTE
        except EmptyAnswer:
            if not any(isinstance(message, ToolResult) for message in request.messages[-1:]):
                raise
            note = EMPTY_NOTE
        listener(Restart())
        with_note = replace(request, ephemeral_note=f"{request.ephemeral_note}\n\n{note}".strip())
        try:
            return await self.inner.answer(with_note, listener)
        except EmptyAnswer as error:
            answers = [message for message in request.messages if isinstance(message, Assistant)]
            if note == EMPTY_NOTE and answers and (last := answers[-1]).text:
                return Assistant(last.text, provider=last.provider, model=last.model)
            raise ModelError("{cause}", cause=error.text) from None  # the model is up, so do not retry or fall back
