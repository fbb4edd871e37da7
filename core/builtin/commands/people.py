"""List people, and set one person's role, toolsets, budget or time zone."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Literal

from core.base.errors import UserError
from core.base.text import Phrase, Text, code, join_text, lines
from core.commands import setting_values
from core.commands.command import Arg, CommandContext, Reply, RestOfLine, command
from core.cron.notifier import jobs_notifier
from core.platforms.types import Address, Role
from core.runs import rows
from core.sessions import authorization, pairing
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.rooms import Person

PersonId = Annotated[str, Arg("their id, as /whoami or /people shows it", metavar="ID")]
PersonKey = Literal["role", "toolsets", "budget", "timezone"]

_ROLES = {Role.ADMIN: Phrase("admin"), Role.MEMBER: Phrase("member"), None: Phrase("no access")}


@command("people list", role=Role.ADMIN, aliases=("people",))
async def list_people(ctx: CommandContext) -> Reply:
    """List everyone who is named in the settings or paired, with their role and their own settings."""
    if not ctx.audience.is_person:
        raise UserError("Send this command in a private chat.")
    settings = ctx.services.profile.settings

    def read(tx: Tx) -> Reply:
        paired = {f"{row['platform']}:{row['user']}": row["name"] for row in pairing.list_paired(tx)}
        names = paired | rows.spender_names(tx)
        text, data = [], []
        for person in dict.fromkeys([*authorization.named_people(settings), *paired]):
            role, own, name = _role(ctx, tx, person), settings.people.get(person), names.get(person, "")
            details = filter(None, (code(person), name, _ROLES[role], *(_describe(own) if own else ())))
            text.append(join_text(" · ", details))
            values = own.model_dump(exclude_defaults=True) if own else {}
            data.append({"id": person, "name": name, "role": role, "settings": values, "paired": person in paired})
        return Reply(lines(*text) or Phrase("Nobody is named in the settings or paired."), data)

    return await ctx.services.db.read(read)


@command("people set", role=Role.ADMIN)
async def set_value(ctx: CommandContext, person: PersonId, key: PersonKey, value: RestOfLine) -> Reply:
    """Set a person's role (admin, member or blocked), toolsets, daily budget or time zone."""
    if key == "toolsets":
        return await _change(ctx, person, key, setting_values.parse_toolsets_or_none(ctx.services.profile, value))
    if key == "budget":
        return await _change(ctx, person, key, setting_values.parse_budget(value))
    return await _change(ctx, person, key, value.lower() if key == "role" else value)


@command("people unset", role=Role.ADMIN)
async def unset_value(ctx: CommandContext, person: PersonId, key: PersonKey) -> Reply:
    """Remove one of a person's own settings."""
    return await _change(ctx, person, key, None)


async def _change(ctx: CommandContext, typed: str, key: str, value: object) -> Reply:
    from core.maintenance.revoke_user import stop_user_work  # loads pydantic

    person = setting_values.parse_id(ctx, typed)
    platform, _, user = person.partition(":")
    if not re.fullmatch(ctx.services.profile.settings.platform(platform).user_id_pattern, user):
        raise UserError("{id} is not a user id. {command} lists the ids.", id=code(user), command="/people")
    if key == "role" and person == ctx.caller.id:
        raise UserError("You cannot change your own role. Ask another admin, or use the terminal.")
    setting_values.save(ctx, "people", person, {key: value})
    if key == "role" and value == authorization.BLOCKED:
        await stop_user_work(ctx.services, person)
    if key == "timezone":
        jobs_notifier(ctx.services).notify()  # so that their jobs are rescheduled now
    role = await ctx.services.db.read(lambda tx: _role(ctx, tx, person))
    text = Phrase("Saved. The role of {person}: {role}.", person=code(person), role=_ROLES[role])
    own = ctx.services.profile.settings.people.get(person)
    details = join_text(" · ", filter(None, _describe(own))) if own else None
    return Reply(lines(text, details), {"id": person, "role": role, "key": key, "value": value})


def _role(ctx: CommandContext, tx: Tx, person: str) -> Role | None:
    """Return the person's role in private, or else in groups. A platform role does not count."""
    settings, platform = ctx.services.profile.settings, person.partition(":")[0]
    places = (Address(platform, "", direct=True), Address(platform, ""))
    named = (at for at in places if not authorization.depends_on_platform(tx, settings, person, at))
    return next(filter(None, (authorization.assumed_role(tx, settings, person, at) for at in named)), None)


def _describe(own: Person) -> tuple[Text, ...]:
    return (
        ("toolsets: ", ", ".join(own.toolsets) or "none") if own.toolsets is not None else "",
        setting_values.format_budget(own.budget) if own.budget else "",
        own.timezone,
    )
