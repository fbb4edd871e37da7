"""Paces the calls that an adapter makes unasked, which the core cannot count."""

from contextlib import AbstractAsyncContextManager

from core.chat.adapter import Call, Per, Rate
from core.chat.vocabulary import Address
from core.delivery.pacer import Pacer

_ANYWHERE = Address("", "")


class Quota:
    def __init__(self, count: int, seconds: float = 60) -> None:
        self._pacer = Pacer((Rate(count, seconds, Per.BOT, frozenset({Call.SEND})),))

    @property
    def has_room(self) -> bool:
        return self._pacer.has_spare(_ANYWHERE, Call.SEND)

    def turn(self) -> AbstractAsyncContextManager[None]:
        return self._pacer.turn(_ANYWHERE, Call.SEND)
