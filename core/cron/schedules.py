"""Parses schedules and finds their next time.

A schedule is stored as its `str`, which parses back to the same schedule at any later time.
"""

import re
import time
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

from core.base.errors import UserError
from core.base.text import Phrase, Text
from core.cron.crontab import Crontab

MAX_SCHEDULE_LENGTH = 200  # characters
_WEEKDAYS = (Phrase("Mon"), Phrase("Tue"), Phrase("Wed"), Phrase("Thu"), Phrase("Fri"), Phrase("Sat"), Phrase("Sun"))
_MINUTES = {"w": 7 * 24 * 60, "d": 24 * 60, "h": 60, "m": 1}
_UNITS = "m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?"
_DURATION = re.compile(rf"(?:(?P<every>every )|in )?(?P<count>\d{{1,5}})? ?(?P<unit>{_UNITS})")
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {"day": "*", "weekday": "1-5", "weekend": "0,6"} | {name: name[:3] for name in _DAY_NAMES}
_DAYS_AT_TIME = re.compile(rf"every ({'|'.join(_DAYS)}) at (\d\d?)(?::(\d\d))? ?([ap]m)?")
_UNQUOTED = re.compile(
    rf"{_DURATION.pattern}|{_DAYS_AT_TIME.pattern}|(?:[\d*][\d*,/-]* ){{3}}\S+ \S+|\d{{4}}-\d\d-\d\d \d\d:\d\d\S*"
)
# Text that continues a schedule. It makes `every 2d at 9` an error, which would otherwise be read as `every 2d`.
_MORE_SCHEDULE = re.compile(r"at \d\S*|[*?](?!\S)")
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Once:
    """A schedule with a single time."""

    at: datetime

    def __str__(self) -> str:
        return self.at.isoformat(timespec="seconds")


@dataclass(frozen=True)
class Every:
    """A schedule with a fixed interval."""

    minutes: int

    def __str__(self) -> str:
        return next(f"every {self.minutes // size}{unit}" for unit, size in _MINUTES.items() if not self.minutes % size)


Schedule = Once | Every | Crontab


def parse(typed: str, zone: tzinfo | None) -> Schedule:
    """Parse a delay, an interval, a cron expression or an ISO time. A time with no offset is in `zone`."""
    if len(typed) > MAX_SCHEDULE_LENGTH:
        raise UserError("A schedule can have at most {count} characters.", count=MAX_SCHEDULE_LENGTH)
    text = _normalize(typed)
    text = _NICKNAMES.get(text, text)
    try:
        if duration := _DURATION.fullmatch(text):
            default_count = 1 if duration["every"] else 0  # `every hour` is valid, but `hour` alone is not
            minutes = int(duration["count"] or default_count) * _MINUTES[duration["unit"][0]]
            if minutes and duration["every"]:
                return Every(minutes)
            if minutes:
                return Once(_local_time(round(time.time()) + 60 * minutes, zone))
        if days_at_time := _DAYS_AT_TIME.fullmatch(text):
            days, hour, minute, half = days_at_time.groups()
            at = datetime.strptime(f"{hour}:{minute or 0}", "%I:%M" if half else "%H:%M")
            return _crontab(f"{at.minute} {at.hour + (12 if half == 'pm' else 0)} * * {_DAYS[days]}")
        if len(text.split()) == 5 and not text[0].isalpha():
            return _crontab(text)
        at = datetime.fromisoformat(text.upper())
        return Once(_local_time(at.replace(tzinfo=at.tzinfo or zone).timestamp(), zone))
    except (ValueError, OverflowError):
        raise UserError(
            "“{schedule}” is not a schedule. Use one like these: {examples}",
            schedule=typed,
            examples='30m, "every 2h", "every weekday at 9am", "0 9 * * 1-5", 2030-01-31T09:00',
        ) from None


def split_schedule_and_prompt(first: str, rest: str) -> tuple[str, str]:
    """Split a command line into its schedule and its prompt.

    `first` is the first argument. A schedule without quotes may continue into `rest`.
    """
    if " " not in first:
        for count in (4, 3, 2, 1):
            words = rest.split(None, count)
            text = " ".join([first, *words[:count]])
            if _UNQUOTED.fullmatch(_normalize(text)):
                prompt = "".join(words[count:])
                more = _MORE_SCHEDULE.match(prompt)
                return (f"{text} {more[0]}", prompt) if more else (text, prompt)
    return first, rest


def next_after(
    schedule: Schedule, moment: float, zone: tzinfo | None, *, last_due: float | None = None
) -> float | None:
    """Return the schedule's first time after `moment`, or None if it has none.

    An interval is counted from `last_due`, so a late run does not shift the following ones.
    """
    match schedule:
        case Once():
            at = schedule.at.timestamp()
            return at if at > moment else None
        case Every():
            seconds, start = 60 * schedule.minutes, last_due or moment
            return start + ((moment - start) // seconds + 1) * seconds
        case Crontab():
            return schedule.next_after(moment, zone)


def format_time(moment: float, zone: tzinfo | None) -> Text:
    local = _local_time(moment, zone)
    return _WEEKDAYS[local.weekday()], f" {local:%Y-%m-%d %H:%M %Z}"


def _normalize(typed: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", typed).lower().replace("–", "-").split())


def _local_time(moment: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(moment, UTC).astimezone(zone)


_crontab = lru_cache(256)(Crontab)
