"""`config edit`: opens `config.yaml` in the user's editor."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from core.base.errors import ConfigError, UserError
from core.base.files import replace_file
from core.base.text import Phrase
from core.services import Services
from gateway.config import files
from gateway.config.profiles import ProfileFiles
from gateway.tty import prompts


def edit_in_editor(services: Services) -> None:
    """Let the user edit a copy of `config.yaml`, and save it once it is valid.

    Using a copy means that a running gateway never loads a half-finished edit.
    """
    home, environ = services.home, services.environ
    editor = environ.get("VISUAL") or environ.get("EDITOR") or ("vi" if prompts.is_interactive() else "")
    if not editor:
        raise UserError("There is no terminal to edit in. The file is {path}.", path=str(home.config_file))
    home.create()
    before = files.read_text(home.config_file)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=home.path), "config.yaml")
    draft.write_bytes(before.encode())
    while True:
        if subprocess.call(f"{editor} {shlex.quote(str(draft))}", shell=True, env=environ):
            raise UserError("{editor} failed, so {draft} was not taken.", editor=editor, draft=str(draft))
        try:
            text = files.read_text(draft)
            ProfileFiles(home, environ, services.secrets).read(home, {home.config_file: text})
            break
        except ConfigError as error:
            if not (prompts.is_interactive() and prompts.confirm((error.text, " ", Phrase("Edit again?")))):
                raise UserError("{error} Your edit is in {draft}.", error=error.text, draft=str(draft)) from None
    if text != before:
        if files.read_text(home.config_file) != before:
            raise UserError("config.yaml changed meanwhile. Your edit is in {draft}.", draft=str(draft))
        replace_file(home.config_file, text)
    shutil.rmtree(draft.parent)
