"""Takes the rights of a revoked grant from the commands that are running."""

import asyncio
from functools import partial
from weakref import WeakKeyDictionary

from core.approvals import grants
from core.approvals.approvals import Approvals
from core.guard.rights import Rights
from core.network.permissions import Permissions
from core.runs.execution import Execution
from core.services import Services
from core.storage.sqlite import Tx
from core.storage.tasks import check_repeatedly, retry_storage
from core.tools.tool import ToolContext


class Revocations:
    """Watches for revocations, by any process, once this one has started a command."""

    def __init__(self, services: Services) -> None:
        self._services = services
        # Weak, because a daemon that a command leaves behind can use the proxy for any length of time.
        self._tracked = WeakKeyDictionary[Permissions, Execution]()
        self._task: asyncio.Task[None] | None = None

    def track(self, permissions: Permissions, execution: Execution) -> None:
        self._tracked[permissions] = execution
        self._task = self._task or self._services.tasks.start(retry_storage(self._watch))

    async def _watch(self) -> None:
        with grants.notifier(self._services).subscribe() as revoked:
            await check_repeatedly(self._withdraw_revoked, revoked)

    async def _withdraw_revoked(self) -> None:
        for permissions, execution in list(self._tracked.items()):
            if granted := permissions.granted:
                permissions.withdraw(await self._services.db.read(partial(_find_lost, execution, granted)))


def permissions_of(ctx: ToolContext) -> Permissions:
    """Return the call's rights. Its command can ask an admin for more, and loses those whose grant is revoked."""
    services = ctx.execution.services
    permissions = Permissions(ctx.rights, partial(services.get(Approvals).request_while_running, ctx), services.tasks)
    services.get(Revocations).track(permissions, ctx.execution)
    return permissions


def _find_lost(execution: Execution, granted: Rights, tx: Tx) -> Rights:
    revoked = grants.revoked_rights(tx)
    allowed = grants.standing_rights(tx, execution) | grants.approved_rights(tx, execution.run.id)
    return frozenset(right for right in granted if right.is_covered_by(revoked) and not right.is_covered_by(allowed))
