"""Approve or revoke access for people who got a pairing code."""

import time

from core.base.errors import UserError
from core.base.text import Phrase, bold, code, lines
from core.commands.command import CommandContext, Reply, RestOfLine, command
from core.commands.setting_values import require_platform
from core.delivery.outbox import Outbox
from core.platforms.types import Address, Post, Role
from core.sessions import pairing
from core.storage.sqlite import Tx


@command("pairing list", role=Role.ADMIN, aliases=("pairing",))
async def list_people(ctx: CommandContext) -> Reply:
    """List pending pairing requests and paired users."""

    def read(tx: Tx) -> Reply:
        waiting = [
            {key: row[key] for key in ("platform", "user", "name", "code", "expires_at")}
            for row in pairing.list_pending(tx)
        ]
        paired = [dict(row) for row in pairing.list_paired(tx)]
        text = lines(
            bold(Phrase("Waiting")) if waiting else Phrase("Nobody is waiting."),
            *(
                Phrase(
                    "{platform} {code}: {name} ({user}), for {minutes} more minutes",
                    platform=person["platform"],
                    code=code(person["code"]),
                    name=person["name"],
                    user=person["user"],
                    minutes=int(person["expires_at"] - time.time()) // 60,
                )
                for person in waiting
            ),
            bold(Phrase("Paired")) if paired else Phrase("Nobody is paired."),
            *((person["platform"], " ", code(person["user"]), f": {person['name']}") for person in paired),
        )
        return Reply(text, {"pending": waiting, "paired": paired})

    return await ctx.services.db.read(read)


@command("pairing approve", role=Role.ADMIN)
async def approve(ctx: CommandContext, platform: str, code: RestOfLine) -> Reply:
    """Approve a pairing code, which makes that person a member."""
    platform = require_platform(ctx, platform)

    def grant(tx: Tx) -> Reply | None:
        if not (request := pairing.approve(tx, platform, code)):
            return None
        welcome = Post(Phrase("Your access has been approved. Send your message again."))
        ctx.services.get(Outbox).put(tx, Address(platform, request["chat"], direct=True), welcome)
        text = Phrase("{name} ({user}) is now a member.", name=request["name"], user=request["user"])
        return Reply(text, {"platform": platform, "user": request["user"], "name": request["name"]}, in_place=True)

    if reply := await ctx.services.db.write(grant):
        return reply
    raise UserError(
        "There is no pending pairing request on {platform} with that code. It may have expired.", platform=platform
    )


@command("pairing deny", role=Role.ADMIN)
async def deny(ctx: CommandContext, platform: str, user: str) -> Reply:
    """Cancel one person's pairing code."""
    platform = require_platform(ctx, platform)
    if not await ctx.services.db.write(lambda tx: pairing.deny(tx, platform, user)):
        raise UserError("{user} has no pending pairing request on {platform}.", user=user, platform=platform)
    return Reply(Phrase("Codes cancelled: {count}", count=1), {"platform": platform, "user": user})


@command("pairing revoke", role=Role.ADMIN)
async def revoke(ctx: CommandContext, platform: str, user: str) -> Reply:
    """Revoke a paired user's access and stop their running work."""
    from core.maintenance.revoke_user import stop_user_work  # loads pydantic

    platform = require_platform(ctx, platform)

    def unpair(tx: Tx) -> None:
        if not pairing.revoke(tx, platform, user):
            raise UserError("{user} is not paired on {platform}.", user=user, platform=platform)

    await ctx.services.db.write(unpair)
    await stop_user_work(ctx.services, f"{platform}:{user}")
    return Reply(Phrase("{user} is no longer paired.", user=user), {"platform": platform, "user": user})


@command("pairing clear-pending", role=Role.ADMIN)
async def clear_pending(ctx: CommandContext) -> Reply:
    """Cancel all pending pairing codes."""
    count = await ctx.services.db.write(pairing.clear_pending)
    return Reply(Phrase("Codes cancelled: {count}", count=count), {"cleared": count})
