"""Tells the `Backlog` when to check the inbox."""

import asyncio

from core.services import Services


class BacklogSignal:
    """Its methods run on the event loop, so call them through `Tx.after_commit`."""

    def __init__(self, services: Services) -> None:
        self.changed = asyncio.Event()
        self._has_held_turns = False

    def set_has_held_turns(self, has_held_turns: bool) -> None:
        self._has_held_turns = has_held_turns

    def on_event_held(self) -> None:
        self.changed.set()

    def on_turn_ended(self) -> None:
        if self._has_held_turns:
            self.changed.set()
