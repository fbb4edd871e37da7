"""Parses five-field cron expressions and finds their next firing time, following crontab(5) and cron(8)."""

import calendar
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any

from core.base.errors import UserError
from core.base.text import Phrase, Text

_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ITEM = re.compile(
    r"(?:\*|(?P<first>\d{1,2}|[a-z]{3})(?:-(?P<last>\d{1,2}|[a-z]{3}))?)(?:/(?P<step>\d{1,3}))?", re.ASCII
)
_LEAP_YEAR = 2000
_MAX_CLOCK_SHIFT = 3 * 3600  # the most seconds by which a time zone's clocks change at once


@dataclass(frozen=True)
class _Field:
    """One of the five fields of an expression: its range, and the names that may stand for its numbers."""

    label: Text
    low: int
    high: int
    names: tuple[str, ...] = ()

    def parse(self, text: str) -> Set[int]:
        return {value for item in text.split(",") for value in self._values(item)}

    def _values(self, item: str) -> range:
        if not (found := _ITEM.fullmatch(item)):
            raise self._error(item)
        first, last = self.low, self.high
        if found["first"]:
            first = self._number(found["first"])
            if found["last"]:
                last = self._number(found["last"])
            elif not found["step"]:  # `5` is one value, while `5/10` runs to the end of the range
                last = first
        if self.names is _WEEKDAYS and first > last == 0:  # in a range such as `fri-sun`, Sunday is 7
            last = 7
        if not (self.low <= first <= last <= self.high and (step := int(found["step"] or 1))):
            raise self._error(item)
        return range(first, last + 1, step)

    def _number(self, word: str) -> int:
        if word.isdecimal():
            return int(word)
        if word in self.names:
            return self.low + self.names.index(word)
        return -1  # out of every field's range

    def _error(self, item: str) -> UserError:
        return UserError(
            "“{item}” is not valid for the {field}: use numbers or ascending ranges from {low} to {high}.",
            item=item,
            field=self.label,
            low=self.low,
            high=self.high,
        )


_FIELDS = (
    _Field(Phrase("minute"), 0, 59),
    _Field(Phrase("hour"), 0, 23),
    _Field(Phrase("day of the month"), 1, 31),
    _Field(Phrase("month"), 1, 12, _MONTHS),
    _Field(Phrase("day of the week"), 0, 7, _WEEKDAYS),
)


class Crontab:
    """A cron expression.

    A job at fixed times runs once, however the clocks change. If its hour is skipped, it runs as soon as the clocks
    have gone forward. A job whose minute or hour starts with `*` follows the clock, so it also runs during a repeated
    hour.
    """

    def __init__(self, expression: str) -> None:
        self._expression, words = expression, expression.split()
        self._values = [field.parse(word) for field, word in zip(_FIELDS, words, strict=True)]
        any_minute, any_hour, any_day, _, any_weekday = (word.startswith("*") for word in words)
        self._follows_the_clock = any_minute or any_hour
        # If both the day of the month and the weekday are restricted, a day that matches either one fires.
        self._either_day = not (any_day or any_weekday)
        _, _, days, months, _ = self._values
        self._has_a_date = any(min(days) <= calendar.monthrange(_LEAP_YEAR, month)[1] for month in months)
        if not (self._has_a_date or self._either_day):
            raise UserError("{schedule} refers to a date that never occurs.", schedule=expression)

    def __str__(self) -> str:
        return self._expression

    def next_after(self, moment: float, zone: tzinfo | None) -> float:
        """Return the first firing time after `moment`."""
        # If the clocks are about to go back, the next firing can have an earlier wall time than `moment` has.
        shift = timedelta(seconds=_MAX_CLOCK_SHIFT)
        start = min(_wall_time(moment, zone), _wall_time(moment + _MAX_CLOCK_SHIFT, zone) - shift)
        later: list[float] = []
        for wall in self._matches_from(start):
            moments = self._firing_times(wall, zone)
            later += (each for each in moments if each > moment)
            if moments and moments[0] > moment:
                break
        return min(later)

    def _firing_times(self, wall: datetime, zone: tzinfo | None) -> list[float]:
        if self._follows_the_clock:
            return _timestamps_of(wall, zone)
        while not (moments := _timestamps_of(wall, zone)):
            wall += timedelta(minutes=1)
        return moments[:1]

    def _matches_from(self, wall: datetime) -> Iterator[datetime]:
        """Yield the wall times that match, from `wall` on.

        They are given to the trigger as UTC, because in a real time zone it would fire twice in a repeated hour.
        """
        while True:
            wall = self._trigger.get_next_fire_time(None, wall.replace(tzinfo=UTC)).replace(tzinfo=None)
            yield wall
            wall += timedelta(minutes=1)

    @cached_property
    def _trigger(self) -> Any:
        from apscheduler.triggers.combining import OrTrigger  # type: ignore[import-untyped]
        from apscheduler.triggers.cron import CronTrigger  # type: ignore[import-untyped]

        minute, hour, day, month = (
            "*" if len(values) > field.high - field.low else ",".join(map(str, sorted(values)))
            for field, values in zip(_FIELDS[:4], self._values[:4], strict=True)
        )
        # By name, because APScheduler numbers the weekdays from Monday.
        weekday = ",".join(_WEEKDAYS[number % 7] for number in self._values[4])
        days = [{"day": day, "day_of_week": weekday}]
        if self._either_day:
            days = [{"day_of_week": weekday}]
            if self._has_a_date:
                days.append({"day": day})
        return OrTrigger([CronTrigger(minute=minute, hour=hour, month=month, timezone=UTC, **each) for each in days])


def _wall_time(moment: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None, fold=0)


def _timestamps_of(wall: datetime, zone: tzinfo | None) -> list[float]:
    """Return the moments at which the zone's clocks show `wall`: none in a skipped hour, two in a repeated one."""
    readings = {wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(moment for moment in readings if _wall_time(moment, zone) == wall)
