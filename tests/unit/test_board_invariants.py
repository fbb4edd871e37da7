"""The board's rules hold under any order of commands, worker endings, crashes and ticks by two dispatchers."""

import asyncio
import graphlib
import itertools
from collections import Counter
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from core.base.errors import UserError
from core.kanban import swarm
from core.kanban.cards import attempts, creation, links, rules
from core.kanban.cards.attempts import ExitKind
from core.kanban.cards.creation import NewCard
from core.kanban.cards.transaction import DISPATCHER, Board, BoardTx, LeaseLost
from core.kanban.dispatch import tick
from core.kanban.dispatch.tick import TickInput, WorkerExit
from core.kanban.service import BOARDS
from core.settings.kanban import KanbanSection
from core.storage.dialect import SqliteStore
from core.storage.notifier import Notifier
from core.storage.postgres import PostgresStore

LIMIT, LIMIT_EACH, FAILURES = 3, 2, 2
SETTINGS = KanbanSection(max_in_progress=LIMIT, max_in_progress_per_profile=LIMIT_EACH, retry_backoff_seconds=0)
PROFILES, HOLDERS = ("a", "b"), ("one", "two")
PICK = st.integers(0, 30)

# Each command's operation, its arguments, and the statuses that the manual allows it to start from.
COMMANDS = {
    "complete": (rules.complete, (), "ready running blocked"),
    "block": (rules.block, ("why",), "ready running"),
    "wait": (rules.block, (None, "dependency"), "ready running"),
    "schedule": (rules.schedule, (None,), "todo ready running blocked"),
    "unblock": (rules.unblock, (), "blocked scheduled"),
    "promote": (rules.promote, (None,), "todo blocked triage"),
    "reclaim": (rules.reclaim, (None,), "running"),
    "assign": (rules.assign, ("b",), "triage todo scheduled ready blocked done archived"),
    "archive": (rules.archive, (), "triage todo scheduled ready running blocked done"),
    "erase": (rules.delete, (), "archived"),
}


class Crash(Exception):
    """The process died inside its transaction."""


class BoardMachine(RuleBasedStateMachine):
    def __init__(self, store, run, reached):
        super().__init__()
        self.store, self.run, self.reached = store, run, reached
        self.board = Board(store, "default")
        self.workers = {
            holder: set() for holder in HOLDERS
        }  # the leases that each dispatcher believes it invariants_hold
        self.run(store.write(lambda tx: tx.all("DELETE FROM cards")))
        self.load_state()
        self.try_write(self.board.write(creation.create, NewCard("First", assignee="a")))

    def load_state(self):
        async def read(tx):
            tables = [
                await tx.sql.all(f"SELECT * FROM {table} ORDER BY 1, 2") for table in ("links", "attempts", "events")
            ]
            return {card.id: card for card in await tx.select_cards("TRUE ORDER BY seq")}, *(
                [dict(row) for row in rows] for rows in tables
            )

        self.state = self.cards, self.links, self.attempts, self.events = self.run(self.board.read(read))

    def card(self, pick):
        return list(self.cards.values())[pick % len(self.cards)]

    def open_parents(self, card):
        return [
            each["parent"] for each in self.links if each["child"] == card.id and self.cards[each["parent"]].is_open
        ]

    def try_write(self, write):
        """Run a write and return its error, if any. After an error, nothing may have changed."""
        before, raised = self.state, None
        try:
            self.run(write)
        except (UserError, Crash) as error:
            raised = error
        self.load_state()
        assert raised is None or self.state == before
        return raised

    @initialize()
    def begin(self):
        self.try_write(
            self.board.write(
                swarm.create, NewCard("Goal"), [swarm.SwarmWorker(name, "Part") for name in "aab"], "a", "b", None
            )
        )

    @rule(
        assignee=st.sampled_from(PROFILES),
        parents=st.lists(PICK, max_size=2),
        status=st.sampled_from([None, None, "triage", "blocked"]),
    )
    def create(self, assignee, parents, status):
        named = [self.card(pick).id for pick in parents]
        assert not self.try_write(self.board.write(creation.create, NewCard("T", None, assignee, named, status=status)))

    @rule(name=st.sampled_from(list(COMMANDS)), pick=PICK, crashes=st.sampled_from([False] * 5 + [True]))
    def command(self, name, pick, crashes):
        card, (function, arguments, sources) = self.card(pick), COMMANDS[name]
        if name == "erase" and len(self.cards) == 1:
            return
        allowed = card.status in sources.split() and not (name == "promote" and self.open_parents(card))

        async def act(tx):
            await function(tx, card.id, *arguments)
            if crashes:
                raise Crash

        assert isinstance(self.try_write(self.board.write(act)), UserError) != allowed

    @rule(function=st.sampled_from([links.link, links.link, links.unlink]), parent=PICK, child=PICK)
    def relink(self, function, parent, child):
        self.try_write(self.board.write(function, self.card(parent).id, self.card(child).id))

    @rule(pick=PICK, name=st.sampled_from(["force", "cancel", "heartbeat"]))
    def intervene(self, pick, name):
        card = self.card(pick).id
        acts = {
            "force": lambda tx: rules.promote(tx, card, None, force=True),
            "cancel": lambda tx: rules.cancel(tx, card),
            "heartbeat": lambda tx: attempts.heartbeat(tx, card, None, 900),
        }
        self.try_write(self.board.write(acts[name]))

    @rule(
        holders=st.permutations(HOLDERS),
        both=st.booleans(),
        ending=st.sampled_from(["crashed", None, "timed_out", "protocol_violation", "rate_limited"]),
    )
    def run_ticks(self, holders, both, ending):
        async def run_tick(holder):
            mine = self.workers[holder]
            exits = {lease: WorkerExit(ExitKind(ending), "It failed.") for lease in mine if ending}
            tick_input = TickInput(holder, SETTINGS, 900, PROFILES, dict.fromkeys(mine, 0.0), exits, full_scan=True)
            done = await self.store.write(lambda tx: tick.run_tick(tx, tick_input))
            self.workers[holder] = (mine & done.leases) | {(card.id, card.attempt) for card in done.started}
            return done.started

        async def together():
            return await asyncio.gather(*map(run_tick, holders[: 1 + both]))

        before = self.cards
        started = list(itertools.chain(*self.run(together())))
        self.load_state()
        assert all(card.forced or not self.open_parents(card) for card in started)
        assert all(
            self.cards[card.id] == card for card in before.values() if card.status in ("blocked", "scheduled", "triage")
        )
        if not both and self.running().total() < LIMIT:
            idle = [card for card in self.cards.values() if card.status == "ready" and not card.not_before]
            assert all(self.running()[card.assignee] >= LIMIT_EACH for card in idle if card.assignee in PROFILES)

    @rule(pick=PICK, gate=st.sampled_from(["pass", "pass", "fail"]))
    def worker_reports(self, pick, gate):
        leases = sorted(set().union(*self.workers.values()), key=lambda lease: lease[1])
        if not leases:  # a precondition cannot depend on which dispatcher won a race
            return
        card, attempt = leases[pick % len(leases)]
        is_current = card in self.cards and self.cards[card].attempt == attempt
        board = replace(self.board, actor=replace(DISPATCHER, card=card, attempt=attempt))
        raised = self.try_write(board.write(rules.complete, card, summary="S", metadata={"gate": gate}))
        assert raised is None if is_current else isinstance(raised, LeaseLost)
        if is_current:
            assert self.cards[card].status == ("blocked" if self.cards[card].gated and gate == "fail" else "done")
        self.reached["stale write"] += not is_current

    @rule(holder=st.sampled_from(HOLDERS), crashes=st.booleans())
    def time_passes(self, holder, crashes):
        """A dispatcher dies and forgets its workers, or freezes until their leases have run out."""

        async def expire(tx: BoardTx):
            await tx.sql.all("UPDATE attempts SET expires = 1 WHERE holder = $1", holder)
            await tx.sql.all("UPDATE cards SET not_before = NULL")

        if crashes:
            self.workers[holder] = set()
        else:
            self.try_write(self.board.write(expire))

    def running(self):
        return Counter(card.assignee for card in self.cards.values() if card.status == "running")

    @invariant()
    def invariants_hold(self):
        assert self.running().total() <= LIMIT and max(self.running().values(), default=0) <= LIMIT_EACH
        open_attempts = sorted((each["card"], each["id"]) for each in self.attempts if each["ended_at"] is None)
        assert open_attempts == sorted(
            (card.id, card.attempt) for card in self.cards.values() if card.status == "running"
        )
        sorter = graphlib.TopologicalSorter()
        for each in self.links:
            sorter.add(each["child"], each["parent"])
        sorter.prepare()
        for card in self.cards.values():
            kinds = [each["kind"] for each in self.events if each["card"] == card.id]
            assert kinds.count("completed") == (card.completed_at is not None)
            assert card.status != "done" or card.completed_at
            assert card.status != "ready" or card.forced or not self.open_parents(card)
            assert card.status != "todo" or self.open_parents(card) or "dependency_wait" in kinds
            assert card.failures < FAILURES or card.status not in ("ready", "running")
        self.reached.update(each["kind"] for each in self.events)


def test_the_boards_invariants_hold(engine, tmp_path):
    store = (
        PostgresStore(engine.url, BOARDS)
        if engine
        else SqliteStore(tmp_path / "kanban.db", BOARDS, Notifier(tmp_path / "notifier"))
    )
    reached = Counter()
    with asyncio.Runner() as runner:
        if engine:
            runner.run(engine.empty())
        try:
            sizes = settings(max_examples=20 if engine else 40, stateful_step_count=50)
            run_state_machine_as_test(lambda: BoardMachine(store, runner.run, reached), settings=sizes)
        finally:
            runner.run(store.close())
    assert all(reached[kind] for kind in ("completed", "reclaimed", "gave_up", "promoted", "stale write")), reached
