"""Manage profiles, each with its own model, persona, memory and tools."""

import itertools
import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from core.base import text_tables
from core.base.errors import ConfigError, UsageError, UserError
from core.base.files import remove_folder, replace_file
from core.base.home import DEFAULT_PROFILE, Home
from core.base.text import Phrase, Text, block, bold, code, lines
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.kanban import profile_rename
from core.kanban.service import BoardService
from core.platforms.types import Role
from gateway.backup.unpack import Archive
from gateway.commands import backup
from gateway.config import files
from gateway.config.keys import KeyPath
from gateway.config.profiles import find_home
from gateway.service import units
from gateway.service.daemon import Daemon
from gateway.service.profile_aliases import ProfileAliases
from gateway.tty import prompts

RESERVED_NAMES = (DEFAULT_PROFILE, "talaria", "hermes", "root", "sudo", "test", "tmp")

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_CLONED = ("config.yaml", ".env", "SOUL.md", "skills")
# A clone leaves out history, the files that only the root home has, and sign-ins, whose refresh token works only once.
_NEVER_CLONED = re.compile(
    r"(talaria|kanban|state)\.db.*|sessions|logs|checkpoints|cache|cron|run|locks|backups|\.draft-.*"
    r"|profiles|kanban|active_profile|profile\.yaml|auth\.json|platforms|web-files|coding-agents|chat_history"
)


@command("profile", role=Role.MEMBER)
async def current(ctx: CommandContext) -> Reply:
    """Show which profile is in use."""
    name = ctx.services.home.profile
    return Reply(Phrase("This is the profile {name}.", name=code(name)), {"name": name})


@command("profile list", role=Role.ADMIN, aliases=("profile ls",))
async def list_profiles(ctx: CommandContext) -> Reply:
    """List the profiles. A star marks the one in use."""
    summaries = [
        _profile_summary(ctx, name, description)
        for name, description in ctx.services.get(BoardService).local_profiles().items()
    ]
    rows = [
        (
            f"{'*' if summary['active'] else ' '} {summary['name']}",
            summary["model"],
            summary["gateway"],
            summary["description"].partition("\n")[0],
        )
        for summary in summaries
    ]
    return Reply(block("\n".join(text_tables.format_table(rows))), summaries)


@command("profile show", role=Role.ADMIN, on=Surface.CLI)
async def show(ctx: CommandContext, name: str) -> Reply:
    """Show a profile's folder, model, description and aliases."""
    home = _find_profile(ctx, name)
    summary = _profile_summary(ctx, home.profile, ctx.services.get(BoardService).local_profiles()[home.profile])
    summary["aliases"] = list(map(str, ProfileAliases(home, ctx.services.environ).all()))
    shown = summary | {"aliases": ", ".join(summary["aliases"]), "active": ""}
    return Reply(lines(*((bold(f"{key + ':':13}"), value) for key, value in shown.items() if value)), summary)


@command("profile create", role=Role.ADMIN, on=Surface.CLI)
async def create(
    ctx: CommandContext,
    name: str,
    *,
    clone: Annotated[bool, Arg("copy config.yaml, .env, SOUL.md and skills from the profile in use")] = False,
    clone_all: Annotated[bool, Arg("copy everything but history")] = False,
    clone_from: Annotated[str, Arg("copy from this profile instead", metavar="PROFILE")] = "",
    description: Annotated[str, Arg("what it is good at; cards are routed by this", metavar="TEXT", joined=True)] = "",
    no_skills: Annotated[bool, Arg("copy no skills")] = False,
    no_alias: Annotated[bool, Arg("write no command named after it")] = False,
) -> Reply:
    """Create a profile, and a command of the same name that runs `talaria -p NAME`."""
    home = _new_profile_home(ctx, name)
    source = _find_profile(ctx, clone_from) if clone_from else ctx.services.home
    home.for_profile(DEFAULT_PROFILE).create()
    home.path.parent.mkdir(mode=0o700, exist_ok=True)
    # Build it in a temporary folder, so that a failure leaves no partial profile.
    with tempfile.TemporaryDirectory(dir=home.path.parent, prefix=".draft-") as scratch:
        draft = Path(scratch, home.profile)
        draft.mkdir(mode=0o700)
        if clone or clone_all or clone_from:
            names = {entry.name for entry in source.path.glob("*")} if clone_all else set()
            _copy(source, draft, {*names, *_CLONED} - ({"skills"} if no_skills else set()))
        if description.strip():
            _save_description(draft, description)
        draft.rename(home.path)
    warnings: list[Text] = []
    if any(name.endswith("_BOT_TOKEN") for name in files.read_env(home.env_file)):
        warnings.append(Phrase("It has the same bot tokens. Change them before you start a gateway for it."))
    alias = Reply() if no_alias else _try_add_alias(ctx, home, home.profile)
    message = Phrase("Made the profile {name} in {path}.", name=code(home.profile), path=str(home.path))
    data = {"name": home.profile, "path": str(home.path), "alias": alias.data}
    return Reply(lines(message, alias.text or None), data, warnings=(*warnings, *alias.warnings))


@command("profile use", role=Role.ADMIN, on=Surface.CLI)
async def use(ctx: CommandContext, name: str) -> Reply:
    """Set the profile that commands use when none is named."""
    home = _find_profile(ctx, name)
    replace_file(home.root / "active_profile", f"{home.profile}\n")
    return Reply(Phrase("Commands now use the profile {name}.", name=code(home.profile)), {"name": home.profile})


@command("profile describe", role=Role.ADMIN, on=Surface.CLI)
async def describe(
    ctx: CommandContext, name: str, *, text: Annotated[str | None, Arg("the new one", joined=True)] = None
) -> Reply:
    """Show or change the description by which cards are routed to a profile."""
    home = _find_profile(ctx, name)
    if text is not None:
        home.create()
        _save_description(home.path, text)
    description = ctx.services.get(BoardService).local_profiles()[home.profile]
    message = description or Phrase("{name} has no description.", name=code(home.profile))
    return Reply(message, {"name": home.profile, "description": description})


@command("profile delete", role=Role.ADMIN, on=Surface.CLI, aliases=("profile rm",))
async def delete(
    ctx: CommandContext, name: str, *, yes: Annotated[bool, Arg("do not ask", flags=("-y",))] = False
) -> Reply:
    """Delete a profile with its settings, memory and history, and stop and remove its service."""
    home = _find_non_default_profile(ctx, name)
    prompts.confirm_deletion(Phrase("Delete {path} and everything in it?", path=str(home.path)), yes=yes)
    for daemon in _daemons(ctx, home):
        if daemon.unit:
            await daemon.uninstall()
        await daemon.stop()
    for script in ProfileAliases(home, ctx.services.environ).all():
        script.unlink()
    _replace_active_profile(home, DEFAULT_PROFILE)
    if home.path.is_symlink():
        home.path.unlink()
    elif home.path.exists():
        remove_folder(home.path)
    home.config_file.unlink(missing_ok=True)
    return Reply(Phrase("Deleted the profile {name}.", name=code(home.profile)), {"deleted": home.profile})


@command("profile rename", role=Role.ADMIN, on=Surface.CLI)
async def rename(ctx: CommandContext, name: str, new_name: str) -> Reply:
    """Rename a profile, and update its aliases and cards."""
    old, new = _find_non_default_profile(ctx, name), _new_profile_home(ctx, new_name)
    if any(daemon.running or daemon.unit for daemon in _daemons(ctx, old)):
        raise UserError("Stop and uninstall the gateway and the dispatcher of {name} first.", name=code(old.profile))
    board = ctx.services.get(BoardService)
    if board.store.exists and (card := await board.store.read(lambda tx: profile_rename.running_card(tx, old.profile))):
        raise UserError("{name} is working on {card}. Let that end first.", name=code(old.profile), card=card)
    settings_changes = _settings_changes_for_rename(ctx, old.profile, new.profile)
    if old.config_file.parent != old.path:
        old.config_file.rename(new.path.with_suffix(".yaml"))
    if old.path.exists():
        old.path.rename(new.path)
    _replace_active_profile(old, new.profile)
    if board.store.exists:
        machine = board.machine if board.is_shared else None
        await board.store.write(lambda tx: profile_rename.rename_profile(tx, old.profile, new.profile, machine))
    for profile, changes in settings_changes.items():
        ctx.services.profiles.edit(profile, changes)
    warnings: list[Text] = []
    for script in ProfileAliases(old, ctx.services.environ).all():
        script.unlink()
        warnings += _try_add_alias(ctx, new, new.profile if script.name == old.profile else script.name).warnings
    message = Phrase("{old} is now {new}.", old=code(old.profile), new=code(new.profile))
    return Reply(message, {"name": new.profile}, warnings=tuple(warnings))


@command("profile alias", role=Role.ADMIN, on=Surface.CLI)
async def alias(
    ctx: CommandContext,
    profile: str,
    *,
    name: Annotated[str, Arg("the command's name, if not the profile's")] = "",
    remove: bool = False,
) -> Reply:
    """Write or remove a command in ~/.local/bin that runs `talaria -p PROFILE`."""
    home = _find_profile(ctx, profile)
    if not remove:
        return _add_alias(ctx, home, _validate_name(name or home.profile))
    scripts = [script for script in ProfileAliases(home, ctx.services.environ).all() if name in ("", script.name)]
    if not scripts:
        raise UserError("{name} has no such alias.", name=code(home.profile))
    for script in scripts:
        script.unlink()
    return Reply(Phrase("Removed {path}.", path=", ".join(map(str, scripts))), list(map(str, scripts)))


@command("profile export", role=Role.ADMIN, on=Surface.CLI)
async def export(ctx: CommandContext, name: str, *, output: backup.Output = None) -> Reply:
    """Save a profile as a zip file, with its history but not its .env, sign-ins or webhook secrets."""
    home, warnings = _find_profile(ctx, name), list[Text]()
    ctx.services.profiles.get(home.profile)  # loading it registers its secrets for masking
    if ctx.services.secrets.mask(written := files.read_text(home.config_file)) != written:
        warnings.append(Phrase("Its config.yaml holds a secret, which is now in the archive too."))
    return backup.create_backup(ctx, home, output, warnings, whole=False)


@command("profile import", role=Role.ADMIN, on=Surface.CLI)
async def import_profile(
    ctx: CommandContext,
    archive: Annotated[Path, Arg(metavar="ZIP")],
    *,
    name: Annotated[str, Arg("if not the name that it had")] = "",
    any_size: backup.AnySize = False,
) -> Reply:
    """Create a profile from a file that `profile export` made."""
    from gateway.backup.restore import restore_profile  # loads pydantic

    opened = Archive(archive, "profile")
    if not name and opened.manifest.profile == DEFAULT_PROFILE:
        raise UsageError("That was a default profile. Give it a name with --name.")
    home = _new_profile_home(ctx, name or opened.manifest.profile)
    restored = await restore_profile(ctx.services, opened, home, any_size=any_size)
    message = Phrase(
        "Made the profile {name}. Its keys go in {path}.", name=code(home.profile), path=str(home.env_file)
    )
    return Reply(message, {"name": home.profile, "path": str(home.path)}, warnings=restored.warnings)


def _profile_summary(ctx: CommandContext, name: str, description: str) -> dict[str, Any]:
    try:
        model = str(ctx.services.profiles.read_raw_section("model", name).get("default") or "-")
    except ConfigError:
        model = "(broken config)"
    return {
        "name": name,
        "active": name == ctx.services.home.profile,
        "path": str(ctx.services.home.for_profile(name).path),
        "model": model,
        "gateway": now.state if (now := Daemon(ctx.services, profile=name).running) else "stopped",
        "description": description,
    }


def _find_profile(ctx: CommandContext, name: str) -> Home:
    name = name.strip() or "''"  # to `find_home`, an empty name would mean the active profile
    return find_home({"TALARIA_HOME": str(ctx.services.home.root)}, name)


def _find_non_default_profile(ctx: CommandContext, name: str) -> Home:
    if (home := _find_profile(ctx, name)).profile == DEFAULT_PROFILE:
        raise UserError("The default profile contains the other profiles, so it cannot be renamed or deleted.")
    return home


def _new_profile_home(ctx: CommandContext, name: str) -> Home:
    home = ctx.services.home.for_profile(_validate_name(name))
    if home.profile in home.profiles() or home.path.exists():
        raise UserError("There is a profile named {name} already.", name=code(home.profile))
    return home


def _validate_name(name: str) -> str:
    if not _NAME.fullmatch(name := name.strip().lower()):
        raise UsageError(
            "A name must be up to 64 characters from a-z, 0-9, - and _, and start with a letter or a digit."
        )
    if name in RESERVED_NAMES:
        raise UsageError("The name {name} is reserved.", name=code(name))
    return name


def _daemons(ctx: CommandContext, home: Home) -> list[Daemon]:
    return [Daemon(ctx.services, kind, home.profile) for kind in units.RUN_ARGUMENTS]


def _replace_active_profile(old: Home, successor: str) -> None:
    if files.read_text(active := old.root / "active_profile").strip() == old.profile:
        replace_file(active, f"{successor}\n")


def _settings_changes_for_rename(ctx: CommandContext, old: str, new: str) -> dict[str, dict[str | KeyPath, object]]:
    """Return the edits for settings that name the old profile, keyed by each profile's name after the rename."""
    edits = {}
    for name in ctx.services.home.profiles():
        kanban = ctx.services.profiles.get(name).settings.kanban
        changes: dict[str | KeyPath, object] = {
            ("kanban", key): new for key in ("default_assignee", "orchestrator_profile") if getattr(kanban, key) == old
        }
        if old in kanban.profiles:
            changes["kanban", "profiles"] = [new if listed == old else listed for listed in kanban.profiles]
        if changes:
            edits[new if name == old else name] = changes
    return edits


def _copy(source: Home, target: Path, names: set[str]) -> None:
    for name in itertools.filterfalse(_NEVER_CLONED.fullmatch, names):
        entry = source.config_file if name == "config.yaml" else source.path / name
        try:
            if entry.is_dir():
                shutil.copytree(entry, target / name, symlinks=True, ignore=partial(_received_folders, source))
            elif entry.is_file():
                shutil.copy2(entry, target / name)
        except OSError as error:
            raise UserError("Cannot copy {path}: {cause}", path=str(entry), cause=str(error)[:300]) from None


def _received_folders(source: Home, folder: str, _names: list[str]) -> list[str]:
    """Leave out the files that were sent to sessions, since those are history too."""
    return ["received"] if Path(folder).parent == source.path / "audiences" else []


def _save_description(folder: Path, text: str) -> None:
    from gateway.config.yaml_document import YamlDocument  # loads ruamel.yaml

    file = folder / "profile.yaml"
    replace_file(file, YamlDocument(files.read_text(file), file).put(("description",), text.strip()).text)


def _add_alias(ctx: CommandContext, home: Home, name: str) -> Reply:
    aliases = ProfileAliases(home, ctx.services.environ)
    script = str(aliases.add(name))
    message = Phrase("{path} runs {command}.", path=script, command=code(f"talaria -p {home.profile}"))
    off_path = Phrase("Add {folder} to your PATH to use it by name.", folder=str(aliases.folder))
    return Reply(message, script, warnings=() if aliases.are_on_path else (off_path,))


def _try_add_alias(ctx: CommandContext, home: Home, name: str) -> Reply:
    try:
        return _add_alias(ctx, home, name)
    except UserError as error:
        return Reply(warnings=(error.text,))
