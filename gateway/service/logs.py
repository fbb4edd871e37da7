"""Sets up logging to a rotated file and to stderr, with secrets masked."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from core.base.home import Home
from core.base.secrets import Secrets
from core.services import Services

DETACHED_VARIABLE = "TALARIA_DETACHED"  # set for a process whose stderr nobody reads or rotates

_OWN_LOGGERS = ("adapters", "core", "gateway")
_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


class _MaskingFormatter(logging.Formatter):
    def __init__(self, secrets: Secrets, *, for_journal: bool = False) -> None:
        layout = "%(message)s" if for_journal else "%(asctime)s %(levelname)s %(message)s"
        super().__init__(layout, "%Y-%m-%d %H:%M:%S")
        self._secrets, self._for_journal = secrets, for_journal

    def format(self, record: logging.LogRecord) -> str:
        text = self._secrets.mask(super().format(record))
        if not self._for_journal:
            return text
        return "\n".join(f"<{_SYSLOG_PRIORITIES.get(record.levelno, 3)}>{line}" for line in text.splitlines())


def log_file(home: Home, name: str) -> Path:
    return home.path / "logs" / f"{name}.log"


def start(services: Services, name: str = "", *, to_stderr: bool = True) -> None:
    """Send the process's log to a file, which is named after the kind of process unless `name` is given."""
    settings, path = services.profile.settings.logging, log_file(services.home, name or services.host.kind)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    # With no backups, the handler would never rotate.
    file_handler = RotatingFileHandler(
        path, "a", int(settings.max_size_mb * 2**20), settings.backup_count or 1, "utf-8"
    )
    file_handler.setFormatter(_MaskingFormatter(services.secrets))
    logging.root.addHandler(file_handler)
    if to_stderr and DETACHED_VARIABLE not in services.environ:
        stderr_handler = logging.StreamHandler()
        for_journal = {"JOURNAL_STREAM", "NOTIFY_SOCKET"} <= services.environ.keys()
        stderr_handler.setFormatter(_MaskingFormatter(services.secrets, for_journal=for_journal))
        logging.root.addHandler(stderr_handler)
    logging.captureWarnings(True)
    set_level(services)


def set_level(services: Services) -> None:
    """Apply `logging.level` to Talaria's loggers. The SDKs stay at `warning`: below it they log people's messages."""
    for name in _OWN_LOGGERS:
        logging.getLogger(name).setLevel(services.profile.settings.logging.level.upper())
