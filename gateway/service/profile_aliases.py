"""Small scripts in `~/.local/bin` that stand for `talaria -p PROFILE`."""

import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from core.base.errors import UserError
from core.base.files import report_write_errors
from core.base.home import Home
from gateway.service.units import TALARIA_COMMAND


class ProfileAliases:
    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self._path = environ.get("PATH", "")
        self.folder = Path(environ.get("HOME") or Path.home(), ".local", "bin")
        self._script_prefix = (
            f"#!/bin/sh\n# Talaria's profile {home.profile}\nTALARIA_HOME={shlex.quote(str(home.root))} exec "
        )
        self._script = f'{self._script_prefix}{shlex.join([*TALARIA_COMMAND, "-p", home.profile])} "$@"\n'

    @property
    def are_on_path(self) -> bool:
        return self.folder in map(Path, self._path.split(":"))

    def all(self) -> list[Path]:
        return sorted(filter(self._is_alias_script, self.folder.glob("*")))

    def add(self, name: str) -> Path:
        """Never in place of another program, nor in front of one."""
        script = self.folder / name
        for taken in (script, Path(shutil.which(name, path=self._path) or script)):
            if (taken.exists() or taken.is_symlink()) and not self._is_alias_script(taken):
                raise UserError("{path} is another program, so no alias was made.", path=str(taken))
        with report_write_errors(script):
            self.folder.mkdir(parents=True, exist_ok=True)
            script.write_text(self._script)
            script.chmod(0o755)
        return script

    def _is_alias_script(self, path: Path) -> bool:
        is_small = path.is_file() and not path.is_symlink() and path.stat().st_size < 10_000
        return is_small and path.read_bytes().startswith(self._script_prefix.encode())
