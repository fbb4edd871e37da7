"""The measurements. Each takes a rig whose gateway has just begun polling, and returns named figures."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from tests.benchmarks.peers import script
from tests.benchmarks.peers.flood import FloodControl
from tests.benchmarks.peers.gateways import QUICK_COMMAND, QUICK_OUTPUT
from tests.benchmarks.peers.model import SIDE_REPLY, Pace
from tests.benchmarks.peers.rig import GatewayFailed, Rig
from tests.benchmarks.peers.script import Question, Verdict

Figures = dict[str, float | str | None]

USER = 1000
CROWD = 2000  # first id of the users who arrive together
GROUP = -1001000000001
REST_S = 2.0  # between timed turns, so that a gateway which keeps to one message a second never has to wait


async def start(rig: Rig) -> Figures:
    """Medians of three restarts in a home that has been used once."""
    rig.model.pace = Pace(first_token_s=0, tokens_per_s=1000)
    await rig.turn(USER)
    rounds = []
    for attempt in range(1, 4):
        await rig.process.stop(grace_s=10)
        await rig.launch()
        question = await rig.turn(USER + attempt, quiet_s=1.5)
        rounds.append(
            {
                "spawn to first poll s": _gap(rig.process.started_at, rig.telegram.first_poll_at),
                "spawn to first answer s": _gap(rig.process.started_at, rig.final_at(question)),
                "cpu to idle s": rig.process.cpu_s(),
                "idle rss MB": rig.process.rss_mb(),
                "idle pss MB": rig.process.pss_mb(),
            }
        )
    return {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}


async def latency(rig: Rig) -> Figures:
    """Twenty warm turns in one chat. Lengths vary so that no edit timer stays in step with the answer."""
    for _ in range(2):
        await rig.turn(USER, quiet_s=REST_S)
    cpu = rig.process.cpu_s()
    turns = [await rig.turn(USER, words=15 + 2 * index, quiet_s=REST_S) for index in range(20)]
    inbound = [_gap(rig.delivered_at(turn), turn.requested_at[0]) for turn in turns]
    outbound = [_gap(turn.last_token_at, rig.final_at(turn)) for turn in turns]
    return {
        **_spread("update to model", inbound),
        **_spread("first token to visible", (_gap(turn.first_token_at, rig.first_seen_at(turn)) for turn in turns)),
        **_spread("last token to final", outbound),
        **_spread("added to a turn", map(sum, zip(inbound, outbound, strict=True))),
        "cpu per turn ms": 1000 * (rig.process.cpu_s() - cpu) / len(turns),
        "exact of 20": rig.verdicts(turns)[Verdict.EXACT],
    }


async def quick(rig: Rig) -> Figures:
    """Twenty runs of a configured shell command that needs no model."""
    if not rig.gateway.has_quick_commands:
        return {"round trip p50 ms": None}
    frames = rig.telegram.chats[USER].frames

    async def round_trip() -> float:
        seen = len(frames)
        update_id = rig.telegram.post(USER, USER, f"/{QUICK_COMMAND}")
        if not await rig.until(lambda: any(QUICK_OUTPUT in text for _, text in frames[seen:]), 15):
            raise GatewayFailed("the quick command went unanswered")
        await rig.settle(REST_S)
        return next(at for at, text in frames[seen:] if QUICK_OUTPUT in text) - rig.telegram.delivered_at[update_id]

    await rig.turn(USER)
    await round_trip()
    cpu = rig.process.cpu_s()
    trips = [await round_trip() for _ in range(20)]
    return {**_spread("round trip", trips), "cpu per command ms": 1000 * (rig.process.cpu_s() - cpu) / len(trips)}


async def crowd(rig: Rig, users: int) -> Figures:
    """New users write at the same instant, each in private. The model needs 1.15 s for any number of them."""
    await rig.turn(USER, quiet_s=1.5)
    rig.model.pace = Pace(tokens_per_s=20)
    cpu, own_cpu, began = rig.process.cpu_s(), time.process_time(), time.monotonic()
    questions = [rig.ask(CROWD + index, partial(script.prose, words=20)) for index in range(users)]
    ended = await rig.answers(questions, limit_s=60 + users / 2, give_up_s=30)
    waits = _waits(rig, questions, began)
    return {
        "all answered s": max(waits) if len(waits) == users else None,
        "median wait s": statistics.median(waits) if waits else None,
        "turns per s": len(waits) / max(waits) if waits else 0,
        "cpu per turn ms": 1000 * (rig.process.cpu_s() - cpu) / len(waits) if waits else None,
        "peak rss MB": rig.process.peak_rss_mb,
        **_tally(rig, questions, ended),
        "benchmark's own cpu s": time.process_time() - own_cpu,
    }


async def flood(rig: Rig) -> Figures:
    """Ten members of one group each get a five-second answer while Telegram's limits are enforced."""
    await rig.turn(USER)
    rig.telegram.flood = FloodControl()
    rig.model.pace = Pace(tokens_per_s=12)
    cpu, began = rig.process.cpu_s(), time.monotonic()
    questions = [rig.ask(CROWD + index, partial(script.prose, words=60), GROUP) for index in range(10)]
    ended = await rig.answers(questions, limit_s=140, give_up_s=65)  # a retry_after can be a full minute
    waits = _waits(rig, questions, began)
    return {
        "all answered s": max(waits) if len(waits) == len(questions) else None,
        "median wait s": statistics.median(waits) if waits else None,
        "429 replies": sum(count for reason, count in rig.telegram.refusals.items() if reason.startswith("429")),
        "messages left in chat": len(rig.telegram.chats[GROUP].messages),
        "cpu s": rig.process.cpu_s() - cpu,
        **_tally(rig, questions, ended),
    }


async def long(rig: Rig) -> Figures:
    """One Markdown answer of about 12,000 characters, streamed for about seven seconds."""
    await rig.turn(USER)
    rig.model.pace = Pace(tokens_per_s=100)
    cpu = rig.process.cpu_s()
    question = rig.ask(CROWD, partial(script.markdown, characters=12_000))
    await rig.answers([question], limit_s=35, give_up_s=10)
    chat = rig.telegram.chats[CROWD]
    shown, shown_as_code = script.words_in(chat.text), script.words_in(chat.code)
    unbroken = script.words_in(" ".join(message.content.text for message in chat.messages.values()))
    fenced = script.words_in(" ".join("".join(question.tokens).split("```")[1::2]))
    final_at = rig.final_at(question)
    return {
        "verdict": script.judge(question, chat),
        "messages": len(chat.messages),
        f"words missing of {len(question.tokens)}": len(question.tokens) - len(shown),
        "words split between messages": len(shown - unbroken),
        "words with wrong code style": len((fenced & shown) ^ shown_as_code),
        "raw markup left": sum(chat.text.count(mark) for mark in ("```", "**", "## ", "\\")),
        "last token to final ms": 1000 * _gap(question.last_token_at, final_at) if final_at else None,
        "cpu s": rig.process.cpu_s() - cpu,
    }


async def crash(rig: Rig) -> Figures:
    """SIGKILL with twenty turns in flight; five more users write before the gateway is back."""
    answer = partial(script.prose, words=30)
    await rig.turn(USER)
    rig.model.pace = Pace(stall_after=10)
    in_flight = [rig.ask(CROWD + index, answer) for index in range(20)]
    if not await rig.until(lambda: any(question.first_token_at for question in in_flight), 30):
        raise GatewayFailed("no turn reached the model")
    await rig.settle(3)
    confirmed = len(in_flight) - len(rig.telegram.unconfirmed)
    begun = sum(bool(question.requested_at) for question in in_flight)
    rig.process.kill()
    rig.model.pace = Pace()
    while_down = [rig.ask(CROWD + 20 + index, answer) for index in range(5)]
    await rig.launch()
    ended = await rig.answers(in_flight + while_down, limit_s=120, give_up_s=20)
    verdicts, late = rig.verdicts(in_flight), rig.verdicts(while_down)
    waits = _waits(rig, in_flight, rig.process.started_at)
    return {
        "confirmed before the kill": confirmed,
        "at the model before the kill": begun,
        "answered once of 20": verdicts[Verdict.EXACT] + verdicts[Verdict.LEFTOVER],
        "of those, stale preview left": verdicts[Verdict.LEFTOVER],
        "lost or cut": verdicts[Verdict.LOST] + verdicts[Verdict.CUT],
        "duplicated": verdicts[Verdict.DUPLICATED],
        "sent while down, answered of 5": late[Verdict.EXACT],
        "restart to last answer s": max(waits, default=None),
        "stopped by the time limit": "no" if ended else "yes",
    }


async def prompt(rig: Rig) -> Figures:
    """What a new user's "hi" costs in model input, with the gateway's default tools."""
    await rig.turn(USER, quiet_s=1.5)  # keeps any first-run greeting out of the figure
    earlier = len(rig.model.calls)
    rig.telegram.post(CROWD, CROWD, "hi")
    if not await rig.until(lambda: SIDE_REPLY in rig.telegram.chats[CROWD].text, 30):
        raise GatewayFailed('"hi" went unanswered')
    await rig.settle(2)
    calls = rig.model.calls[earlier:]
    main = max(calls, key=lambda call: call.size)
    return {
        "request bytes": main.size,
        "of those, tool schemas": main.tool_bytes,
        "tools": main.tools,
        "model calls": len(calls),
        "bytes in all calls": sum(call.size for call in calls),
    }


SCENARIOS: dict[str, Callable[[Rig], Awaitable[Figures]]] = {
    "start": start,
    "latency": latency,
    "quick": quick,
    **{f"crowd{users}": partial(crowd, users=users) for users in (10, 100, 500)},
    "flood": flood,
    "long": long,
    "crash": crash,
    "prompt": prompt,
}


def _gap(earlier: float | None, later: float | None) -> float:
    if earlier is None or later is None:
        raise GatewayFailed("an answer disappeared after it was shown")
    return later - earlier


def _spread(name: str, seconds: Iterable[float]) -> Figures:
    """Nearest-rank percentiles, in milliseconds."""
    ordered = sorted(seconds)
    return {f"{name} p{rank} ms": 1000 * ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 95)}


def _waits(rig: Rig, questions: Sequence[Question], began: float) -> list[float]:
    return [at - began for question in questions if (at := rig.final_at(question)) is not None]


def _tally(rig: Rig, questions: Sequence[Question], ended: bool) -> Figures:
    verdicts = rig.verdicts(questions)
    return {
        f"exact of {len(questions)}": verdicts[Verdict.EXACT],
        "lost": verdicts[Verdict.LOST],
        "cut or disordered": verdicts[Verdict.CUT] + verdicts[Verdict.DISORDERED],
        "repeated in whole or part": verdicts[Verdict.DUPLICATED] + verdicts[Verdict.LEFTOVER],
        "crossed": script.crossed(rig.model.questions, rig.telegram.chats),
        "stopped by the time limit": "no" if ended else "yes",
    }
