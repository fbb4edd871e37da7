"""A rotated log file and stderr, with secrets masked."""

import logging
from logging.handlers import RotatingFileHandler

from core.secrets import Secrets
from core.services import Services

_OURS = ("adapters", "core", "gateway")


class _Masking(logging.Formatter):
    def __init__(self, secrets: Secrets) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        return self._secrets.mask(super().format(record))


def start_logging(services: Services) -> None:
    settings, folder = services.profile.settings.logging, services.home.path / "logs"
    folder.mkdir(mode=0o700, exist_ok=True)
    size = int(settings.max_size_mb * 2**20)
    file = RotatingFileHandler(folder / f"{services.host}.log", "a", size, settings.backup_count, "utf-8")
    for handler in (file, logging.StreamHandler()):
        handler.setFormatter(_Masking(services.secrets))
        logging.root.addHandler(handler)
    for name in _OURS:  # the SDKs stay at `warning`: below it they log what people wrote
        logging.getLogger(name).setLevel(settings.level.upper())
