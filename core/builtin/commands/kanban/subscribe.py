"""The commands that subscribe chats to cards."""

from core.base.errors import UserError
from core.base.text import Phrase, code, lines
from core.builtin.commands.kanban.context import BoardContext, CardId, board_command
from core.commands.command import Reply, Surface
from core.kanban import crossings
from core.kanban.cards import subscriptions
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import UnknownCard
from core.kanban.service import BoardService
from core.platforms.audience import Audience, AudienceKind
from core.platforms.types import Role


@board_command("subscribe", on=Surface.CHAT)
async def subscribe(ctx: BoardContext, card: CardId) -> Reply:
    """Follow a card in this chat."""
    subscriber = _this_chat(ctx)
    try:
        found = await ctx.board.write(subscriptions.subscribe, card, subscriber)
    except UnknownCard as error:
        if ctx.in_private:
            raise
        # The hint is the same whether or not the card exists, so the room learns nothing from it.
        share = code(f"/share card ID --to {ctx.audience.key.removeprefix(f'{AudienceKind.ROOM}:')}")
        hint = Phrase("If it was made elsewhere, first send {command} there or in private.", command=share)
        raise UserError("{text}", text=(error.text, " ", hint)) from None
    return Reply(Phrase("This chat follows {card}.", card=code(card)), found.json())


@board_command("unsubscribe", on=Surface.CHAT)
async def unsubscribe(ctx: BoardContext, card: CardId) -> Reply:
    """Stop following a card in this chat."""
    found = await ctx.board.write(subscriptions.unsubscribe, card, _this_chat(ctx))
    return Reply(Phrase("This chat no longer follows {card}.", card=code(card)), found.json())


@board_command("notify-subscribe", role=Role.ADMIN)
async def notify_subscribe(
    ctx: BoardContext,
    card: CardId,
    *,
    platform: str,
    chat_id: str,
    thread_id: str = "",
    user_id: str | None = None,
    notifier_profile: str | None = None,
) -> Reply:
    """Notify a chat when a card is done, is blocked or fails."""
    profile = (notifier_profile or ctx.services.home.profile).lower()
    subscriber = Subscriber(platform.lower(), chat_id, thread_id, user_id=user_id, notifier_profile=profile)
    found = await ctx.board.write(subscriptions.subscribe, card, subscriber)
    await crossings.record(
        ctx.services, ctx.caller, f"card {found.id}", found.readers, Audience.room(subscriber.address)
    )
    return Reply(Phrase("Subscribed {chat} to {card}", chat=subscriber.key.rstrip(":"), card=code(card)), found.json())


@board_command("notify-unsubscribe", role=Role.ADMIN)
async def notify_unsubscribe(
    ctx: BoardContext, card: CardId, *, platform: str, chat_id: str, thread_id: str = ""
) -> Reply:
    """Stop notifying a chat about a card."""
    found = await ctx.board.write(subscriptions.unsubscribe, card, Subscriber(platform.lower(), chat_id, thread_id))
    return Reply(Phrase("Unsubscribed from {card}", card=code(card)), found.json())


@board_command("notify-list", role=Role.ADMIN)
async def notify_list(ctx: BoardContext, card: CardId | None = None) -> Reply:
    """List the subscriptions."""
    found = await ctx.board.read(subscriptions.list_subscriptions, card)
    rows = (
        (code(row["task_id"]), f"  {row['platform']}:{row['chat_id']}:{row['thread_id']}".rstrip(":")) for row in found
    )
    return Reply(lines(*rows) or Phrase("No subscriptions."), found)


def _this_chat(ctx: BoardContext) -> Subscriber:
    if subscriber := ctx.services.get(BoardService).subscriber_for(ctx.chat.to, ctx.caller):
        return subscriber
    raise UserError(
        "A terminal chat cannot follow a card. Use {command} instead.", command=code("talaria kanban tail ID")
    )
