"""An edit in the owner's editor. It is made on a draft, so a running gateway never sees it half done."""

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
    home, environ = services.home, services.environ
    if not (editor := environ.get("VISUAL") or environ.get("EDITOR") or (prompts.is_interactive() and "vi")):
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
        except ConfigError as fault:
            if not (prompts.is_interactive() and prompts.confirm((fault.text, " ", Phrase("Edit again?")))):
                raise UserError("{error} Your edit is in {draft}.", error=fault.text, draft=str(draft)) from None
    if text != before:
        if files.read_text(home.config_file) != before:
            raise UserError("config.yaml changed meanwhile. Your edit is in {draft}.", draft=str(draft))
        replace_file(home.config_file, text)
    shutil.rmtree(draft.parent)
