"""An edit in the owner's editor. It is made on a draft, so a running gateway never sees it half done."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from core.files import replace_file
from core.refusal import BadConfig, Refusal
from core.services import Services
from core.text import Phrase
from gateway import prompts
from gateway.config import files
from gateway.config.profiles import ProfileFiles


def edit_by_hand(services: Services) -> None:
    home, environ = services.home, services.environ
    if not (editor := environ.get("VISUAL") or environ.get("EDITOR") or (prompts.is_interactive() and "vi")):
        raise Refusal("There is no terminal to edit in. The file is {path}.", path=str(home.config_file))
    home.create()
    before = files.read_text(home.config_file)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=home.path), "config.yaml")
    draft.write_bytes(before.encode())
    while True:
        if subprocess.call(f"{editor} {shlex.quote(str(draft))}", shell=True, env=environ):
            raise Refusal("{editor} failed, so {draft} was not taken.", editor=editor, draft=str(draft))
        try:
            text = files.read_text(draft)
            ProfileFiles(home, environ, services.secrets).read(home, {home.config_file: text})
            break
        except BadConfig as fault:
            if not (prompts.is_interactive() and prompts.confirm((fault.text, " ", Phrase("Edit again?")))):
                raise Refusal("{error} Your edit is in {draft}.", error=fault.text, draft=str(draft)) from None
    if text != before:
        if files.read_text(home.config_file) != before:
            raise Refusal("config.yaml changed meanwhile. Your edit is in {draft}.", draft=str(draft))
        replace_file(home.config_file, text)
    shutil.rmtree(draft.parent)
