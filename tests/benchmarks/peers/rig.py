"""One gateway in a fresh home, wired to its own simulated Telegram and model."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path

from aiohttp import web

from tests.benchmarks.peers import script
from tests.benchmarks.peers.gateways import Gateway, Site
from tests.benchmarks.peers.model import Model
from tests.benchmarks.peers.process import MEMORY_CAP_MB, Process
from tests.benchmarks.peers.script import Question, Verdict
from tests.benchmarks.peers.telegram import Telegram

START_LIMIT_S = 90
BUSY_CPU_S = 2  # a silent gateway that burns this much CPU time is still working
Answer = Callable[[int], list[str]]


class GatewayFailed(Exception):
    """The scenario cannot go on; the message says why."""


class Rig:
    process: Process

    def __init__(self, gateway: Gateway, home: Path, patience: float) -> None:
        self.gateway, self.home, self.patience = gateway, home, patience
        self.telegram, self.model = Telegram(), Model()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        app = web.Application(client_max_size=64 * 1024 * 1024)
        app.add_routes(self.telegram.routes() + self.model.routes())
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
            self._command = self.gateway.prepare(Site(self.home, f"http://127.0.0.1:{runner.addresses[0][1]}"))
            await self.launch()
            yield
        finally:
            if hasattr(self, "process"):
                self.process.kill()
            await runner.cleanup()

    async def launch(self) -> None:
        """Start the gateway and return when it first polls for updates."""
        self.telegram.first_poll_at = None
        self.process = Process(self._command, self.home)
        if not await self.until(lambda: self.telegram.first_poll_at is not None, START_LIMIT_S, step_s=0.005):
            raise GatewayFailed("never polled for updates")

    def ask(self, user_id: int, answer: Answer, chat_id: int | None = None) -> Question:
        """Post a question, in the user's private chat unless another is named."""
        number = len(self.model.questions) + 1
        question = self.model.questions[number] = Question(number, chat_id or user_id, answer(number))
        question.update_id = self.telegram.post(question.chat_id, user_id, question.text)
        return question

    async def turn(self, user_id: int, words: int = 5, quiet_s: float = 0.5) -> Question:
        """One whole exchange, which has to succeed."""
        question = self.ask(user_id, partial(script.prose, words=words))
        if not await self.until(lambda: self.final_at(question) is not None, 60):
            raise GatewayFailed("a lone question went unanswered")
        await self.settle(quiet_s)
        return question

    async def answers(self, questions: Sequence[Question], limit_s: float, give_up_s: float) -> bool:
        """Wait until all are answered, or the gateway has idled for `give_up_s`. False if the limit came first."""
        waiting = list(questions)
        busy_at, busy_cpu = time.monotonic(), self.process.cpu_s()

        def over() -> bool:
            nonlocal busy_at, busy_cpu
            if (cpu := self.process.cpu_s()) > busy_cpu + BUSY_CPU_S:
                busy_at, busy_cpu = time.monotonic(), cpu
            waiting[:] = [question for question in waiting if self.final_at(question) is None]
            return not waiting or min(self.quiet_for(), time.monotonic() - busy_at) > give_up_s * self.patience

        ended = await self.until(over, limit_s, step_s=0.1)
        if ended:
            await self.settle(1.5)
        return ended

    async def settle(self, quiet_s: float) -> None:
        await self.until(lambda: self.quiet_for() >= quiet_s, quiet_s + 8)

    async def until(self, condition: Callable[[], bool], limit_s: float, step_s: float = 0.02) -> bool:
        deadline = time.monotonic() + limit_s * self.patience
        while not condition():
            if self.process.over_cap:
                raise GatewayFailed(f"grew past {MEMORY_CAP_MB} MB")
            if self.process.exit_code is not None:
                raise GatewayFailed(f"exited with code {self.process.exit_code}")
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(step_s)
        return True

    def quiet_for(self) -> float:
        return time.monotonic() - max(self.telegram.last_write_at, self.model.last_activity_at)

    def delivered_at(self, question: Question) -> float | None:
        return self.telegram.delivered_at.get(question.update_id)

    def first_seen_at(self, question: Question) -> float | None:
        return script.first_seen_at(question, self.telegram.chats[question.chat_id])

    def final_at(self, question: Question) -> float | None:
        return script.final_at(question, self.telegram.chats[question.chat_id])

    def verdicts(self, questions: Sequence[Question]) -> Counter[Verdict]:
        return Counter(script.judge(question, self.telegram.chats[question.chat_id]) for question in questions)
