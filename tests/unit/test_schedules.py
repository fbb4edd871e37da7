import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.base.errors import UserError
from core.cron import schedules

MONTHS = dict(enumerate(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1))
DAYS = dict(enumerate(["sun", "mon", "tue", "wed", "thu", "fri", "sat"]))
# Days on which the clocks change: by an hour, by half of one, and at midnight. Then a leap day.
SPECIAL_DAYS = [
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Europe/Berlin", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Santiago", "2027-04-04"),
    ("America/Santiago", "2027-09-05"),
    ("Asia/Kathmandu", "2028-02-29"),
]


def times(typed, after, zone="UTC", count=1):
    zone = zone and ZoneInfo(zone)
    schedule, moment, found = schedules.parse(typed, zone), datetime.fromisoformat(after).timestamp(), []
    for _ in range(count):
        moment = schedules.next_after(schedule, moment, zone)
        found.append(f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}")
    return found


@st.composite
def field(draw, low, high, names=None, top=None):
    """A field as text, with the numbers that it stands for."""
    texts, values = [], set()
    for _ in range(draw(st.integers(1, 3))):
        first = draw(st.integers(low, top or high))
        last, step = draw(st.integers(first, high)), draw(st.integers(1, 7))
        a, b = (draw(st.sampled_from([number, (names or {}).get(number, number)])) for number in (first, last))
        text, numbers = draw(
            st.sampled_from(
                [
                    ("*", range(low, high + 1)),
                    (f"*/{step}", range(low, high + 1, step)),
                    (f"{a}", [first]),
                    (f"{a}-{b}", range(first, last + 1)),
                    (f"{a}-{b}/{step}", range(first, last + 1, step)),
                ]
            )
        )
        texts.append(text)
        values.update(numbers)
    return ",".join(texts), values


def brute_force_cron(fields, zone, start, end):
    """Return the times at which a cron that checks every minute would run the line."""
    (minute, minutes), (hour, hours), (day, days), (_, months), (weekday, weekdays) = fields

    def matches(wall):
        on_day, on_weekday = wall.day in days, bool({wall.isoweekday(), wall.isoweekday() % 7} & weekdays)
        is_today = on_day and on_weekday if "*" in (day[0], weekday[0]) else on_day or on_weekday
        return wall.minute in minutes and wall.hour in hours and wall.month in months and is_today

    seen = datetime.fromtimestamp(start, zone).replace(tzinfo=None)
    for moment in range(start + 60, end, 60):
        wall = datetime.fromtimestamp(moment, zone).replace(tzinfo=None)
        unseen = [seen + timedelta(minutes=n + 1) for n in range((wall - seen) // timedelta(minutes=1))]
        seen = max(seen, wall)
        if any(map(matches, [wall] if "*" in (minute[0], hour[0]) else unseen)):
            yield moment


def compare(fields, day, hours):
    zone = ZoneInfo(day[0])
    start = int(datetime.fromisoformat(day[1]).replace(tzinfo=zone).timestamp()) - 3 * 3600
    end = start + hours * 3600
    expected = list(brute_force_cron(fields, zone, start, end))
    try:
        schedule = schedules.parse(" ".join(text for text, _ in fields), zone)
    except UserError as error:
        assert "never occurs" in str(error) and not expected
        return
    for moment in (*range(start, end, (end - start) // 17), *expected[:: len(expected) // 10 + 1]):
        due = schedules.next_after(schedule, moment, zone)
        assert min(due, end) == next((each for each in expected if each > moment), end)


def anything(low, high):
    return st.just(("*", set(range(low, high + 1))))


@settings(max_examples=80)
@given(
    st.tuples(field(0, 59), field(0, 23, top=2), anything(1, 31), anything(1, 12), anything(0, 7)),
    st.sampled_from(SPECIAL_DAYS),
)
def test_times_are_those_of_a_cron_that_tries_every_minute_while_the_clocks_change(fields, day):
    compare(fields, day, hours=8)


@settings(max_examples=50)
@given(
    st.tuples(field(0, 59), field(0, 23), field(1, 31), field(1, 12, MONTHS), field(0, 7, DAYS)),
    st.sampled_from(SPECIAL_DAYS),
)
def test_days_are_those_of_a_cron_that_tries_every_minute(fields, day):
    compare(fields, day, hours=52)


@pytest.mark.parametrize(
    ("typed", "after", "zone", "expected"),
    [
        ("30 14 * * *", "2027-01-02T00:00Z", "Asia/Shanghai", ["2027-01-02 06:30", "2027-01-03 06:30"]),
        ("30 1 * * *", "2027-11-07T00:00Z", "America/New_York", ["2027-11-07 05:30", "2027-11-08 06:30"]),
        ("30 2 * * *", "2027-03-14T00:00Z", "America/New_York", ["2027-03-14 07:00", "2027-03-15 06:30"]),
        ("0 9 * * 1-5", "2027-01-01T10:00Z", "UTC", ["2027-01-04 09:00"]),
        ("0 9 * * FRI-SUN", "2027-01-02T10:00Z", "UTC", ["2027-01-03 09:00", "2027-01-08 09:00"]),
        ("0 0 13 * 5", "2027-01-07T00:00Z", "UTC", ["2027-01-08 00:00", "2027-01-13 00:00", "2027-01-15 00:00"]),
        ("0 0 30 2 1", "2027-01-01T00:00Z", "UTC", ["2027-02-01 00:00"]),
        ("0 0 29 2 *", "2027-01-01T00:00Z", "UTC", ["2028-02-29 00:00", "2032-02-29 00:00"]),
        ("@weekly", "2027-01-01T00:00Z", "UTC", ["2027-01-03 00:00"]),
        (" ０　９ ＊ ＊ 1–5 ", "2027-01-01T10:00Z", "UTC", ["2027-01-04 09:00"]),
        ("Every 2 hours", "2027-01-01T00:10Z", "UTC", ["2027-01-01 02:10", "2027-01-01 04:10"]),
        ("2027-06-01 09:00", "2027-01-01T00:00Z", "Europe/Berlin", ["2027-06-01 07:00"]),
        ("2027-06-01T09:00:00Z", "2027-01-01T00:00Z", "Europe/Berlin", ["2027-06-01 09:00"]),
    ],
)
def test_known_times(typed, after, zone, expected):
    assert times(typed, after, zone, len(expected)) == expected


def test_the_hosts_zone_has_its_clock_changes_too(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        found = times("30 1 * * *", "2027-11-07T00:00Z", None, 2) + times("30 2 * * *", "2027-03-14T00:00Z", None)
    time.tzset()
    assert found == ["2027-11-07 05:30", "2027-11-08 06:30", "2027-03-14 07:00"]


PIECES = [
    *"0159*/-, :",
    "* * * ",
    "every ",
    "in ",
    "h",
    "min",
    "mon",
    "@daily",
    "2030-01-31",
    "9999-12-31",
    "T09:00",
    "Z",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_schedule_is_refused_or_reads_back_the_same(typed):
    try:
        stored = str(schedules.parse(typed, UTC))
    except UserError as error:
        assert "“" in str(error) or "never occurs" in str(error)
    else:
        assert str(schedules.parse(stored, ZoneInfo("UTC"))) == stored


def test_a_delay_is_stored_as_the_time_that_it_ends():
    stored = str(schedules.parse("30m", UTC))
    assert datetime.fromisoformat(stored).timestamp() == pytest.approx(time.time() + 1800, abs=60)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((typed, "not a schedule") for typed in ("", "soon", "0m", "every 0h", "h", "* * * *", "@reboot")),
        ("9999-12-31T23:59-12:00", "not a schedule"),
        ("60 * * * *", "minute"),
        ("*/0 * * * *", "minute"),
        ("0 22-2 * * *", "hour"),
        ("0 0 * foo *", "month"),
        ("0 0 * * 8", "day of the week"),
        ("0 0 31 4,6 *", "never occurs"),
        ("1," * 500, "at most"),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_cause(typed, cause):
    with pytest.raises(UserError, match=cause):
        schedules.parse(typed, UTC)


@pytest.mark.parametrize("schedule", ["30m", "2 hours", "every 2h", "every 3 days", "0 9 * * mon", "2030-01-31 09:00"])
def test_a_schedule_needs_no_quotes(schedule):
    first, rest = f"{schedule} water 3 of the plants".split(None, 1)
    assert schedules.split_schedule_and_prompt(first, rest) == (schedule, "water 3 of the plants")


@pytest.mark.parametrize(
    ("line", "crontab"),
    [
        ("every weekday at 9am", "0 9 * * 1-5"),
        ("every day at 12 am", "0 0 * * *"),
        ("every Friday at 12:30pm", "30 12 * * fri"),
        ("every weekend at 17:05", "5 17 * * 0,6"),
    ],
)
def test_days_at_a_time_are_a_cron_expression(line, crontab):
    typed, prompt = schedules.split_schedule_and_prompt(*f"{line} water it".split(None, 1))
    assert (str(schedules.parse(typed, UTC)), prompt) == (crontab, "water it")


@pytest.mark.parametrize("line", ["every day at 13pm water", "every 2 days at 9:30 water", "0 0 9 * * * water"])
def test_the_end_of_an_unknown_schedule_is_not_taken_for_the_prompt(line):
    with pytest.raises(UserError, match="not a schedule"):
        schedules.parse(schedules.split_schedule_and_prompt(*line.split(None, 1))[0], UTC)
