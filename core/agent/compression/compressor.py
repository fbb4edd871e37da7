"""Compresses sessions: in the background ahead of need, and at once when a prompt no longer fits."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from core.agent import background, transcript
from core.agent.compression.plan import Aim, Plan, plan, size
from core.agent.compression.summary import summarise
from core.agent.refresh import refresh_transcript
from core.agent.transcript import Line
from core.chat import sessions
from core.chat.vocabulary import Post
from core.models import tokens
from core.models.messages import Assistant
from core.models.model import Overflow, Payer, Request
from core.models.models import Models
from core.refusal import Refusal
from core.runs.source import source_of
from core.services import Services
from core.settings.profiles import Profile
from core.storage.sqlite import Tx
from core.text import Phrase

if TYPE_CHECKING:
    from core.agent.prompt import Prompt
    from core.agent.turn import Turn

log = logging.getLogger(__name__)

FULL = 0.9  # of the window; from here on a turn waits for the summary
LEAST_GAIN = 0.1  # of the threshold; a smaller saving is not worth a summary and a cold cache
REST_SECONDS = 300  # after a failure, unless the provider refuses the prompt


@dataclass(frozen=True)
class Sizes:
    messages: int
    tokens: int

    @classmethod
    def of(cls, lines: list[Line]) -> Sizes:
        return cls(len(transcript.messages_in(line.entry for line in lines)), size(lines))


class Compressor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._working: dict[str, asyncio.Task[None]] = {}
        self._resting: dict[str, tuple[Profile, float]] = {}

    async def ask(self, turn: Turn, prompt: Prompt) -> Assistant:
        """The model's next answer, from a context that is kept within its window."""
        model, settings = turn.model, turn.profile.settings.compression
        request = await prompt.request()
        if not settings.enabled:
            return await model.answer(request, turn.heard)
        threshold = int(model.context_length * settings.threshold)
        if _tokens_in(request) >= max(model.context_length * FULL, threshold):
            await self._in_background(turn, request, threshold, wait=True)
            await refresh_transcript(turn)
            request = await prompt.request()
        try:
            answer = await model.answer(request, turn.heard)
        except Overflow as overflow:
            if not await self._make_room(turn, request, min(threshold, tokens.in_request(request) // 2)):
                advice = Phrase(
                    "This is too long for the model, and no more can be summarised. Send less, or start /new."
                )
                raise Overflow("{cause}", cause=(advice, "\n", overflow.text)) from None
            answer = await model.answer(request := await prompt.request(), turn.heard)
        is_long = len(request.messages) + 1 >= settings.hygiene_hard_message_limit
        goes_on = answer.calls or turn.session.conversation  # a job's or a subagent's session ends with its answer
        if goes_on and (is_long or answer.usage.input + answer.usage.output >= threshold):
            await self._in_background(turn, request, threshold, wait=False)
        return answer

    async def carry_out(
        self, profile: Profile, payer: Payer, session: str, lines: list[Line], chosen: Plan, focus: str = ""
    ) -> Sizes | None:
        """Nothing changes unless it all works. None if the context was changed meanwhile, other than by growing."""
        summary = ""
        if messages := transcript.messages_in(line.entry for line in chosen.middle):
            model = self._services.get(Models).auxiliary(profile, "compression")
            summary = await summarise(model, payer, messages, room=size(chosen.middle) // 5, focus=focus)

        def store(tx: Tx) -> Sizes | None:
            now = transcript.lines(tx, session)
            if [line.id for line in now[: len(lines)]] != [line.id for line in lines]:
                return None
            todos = sessions.get(tx, session).options.get("todos")
            text = "\n".join([summary, "Your todo list:", *todos]) if todos else summary
            transcript.rewrite(
                tx, session, context := chosen.context(self._services.secrets.mask(text), now[len(lines) :])
            )
            background.renew(tx, session=session)
            return Sizes.of(context)

        return await self._services.db.write(store)

    async def _in_background(self, turn: Turn, request: Request, threshold: int, *, wait: bool) -> None:
        session, now = turn.session.id, time.monotonic()
        self._resting = {key: rest for key, rest in self._resting.items() if rest[1] > now}
        is_resting = session in self._resting and self._resting[session][0] is turn.profile
        if session not in self._working and not is_resting:
            self._working[session] = self._services.tasks.start(self._try(turn, request, threshold, must=wait))
            self._working[session].add_done_callback(lambda _: self._working.pop(session))
        if wait and session in self._working:
            await asyncio.wait([self._working[session]])

    async def _try(self, turn: Turn, request: Request, threshold: int, *, must: bool) -> None:
        try:
            await self._compress(turn, request, threshold, must=must)
        except Refusal as refusal:
            log.warning("Session %s was not compressed: %s", turn.session.id, refusal)
            self._resting[turn.session.id] = turn.profile, time.monotonic() + REST_SECONDS
            notice = Phrase(
                "This long conversation could not be summarised. Nothing was lost. {cause}", cause=refusal.text
            )
            await self._services.db.write(
                partial(source_of(turn.services, turn.run).tell, run=turn.run, post=Post(notice))
            )

    async def _make_room(self, turn: Turn, request: Request, threshold: int) -> bool:
        """Whether any was made. The provider has refused the prompt, so its window may be smaller than was thought."""
        edition = turn.edition
        if working := self._working.get(turn.session.id):
            await asyncio.wait([working])
        if await self._services.db.read(partial(transcript.edition, session=turn.session.id)) == edition:
            try:
                await self._compress(turn, request, threshold, must=True)
            except Refusal as refusal:
                raise type(refusal)(
                    "This is too long for the model, and could not be summarised. Nothing was lost. {cause}",
                    cause=refusal.text,
                ) from None
        await refresh_transcript(turn)
        return turn.edition != edition

    async def _compress(self, turn: Turn, request: Request, threshold: int, *, must: bool) -> None:
        settings = turn.profile.settings.compression
        lines = await self._services.db.read(partial(transcript.lines, session=turn.session.id))
        room = max(threshold - tokens.in_request(replace(request, messages=())), threshold // 4)
        most = settings.hygiene_hard_message_limit
        aim = Aim(
            room * 2 // 3,
            settings.protect_first_n,
            settings.protect_last_n,
            int(threshold * settings.target_ratio),
            int(most * settings.target_ratio),
        )
        chosen = plan(lines, aim)
        if must and chosen.kept > room:
            chosen = plan(lines, replace(aim, first=0, last=0))
        is_worth_it = chosen.saved >= threshold * LEAST_GAIN or len(chosen.middle) >= most * LEAST_GAIN
        if is_worth_it or (must and chosen.saved):
            await self.carry_out(turn.profile, turn.payer, turn.session.id, lines, chosen)


def _tokens_in(request: Request) -> int:
    """The provider's last count, and an estimate of what came after it."""
    later = 0
    for message in reversed(request.messages):
        if isinstance(message, Assistant) and message.usage.input:
            return message.usage.input + message.usage.output + later
        later += tokens.in_message(message)
    return later + tokens.in_request(replace(request, messages=()))
