"""Resolve English and Chinese dates and times to ISO 8601.

The libraries fill in whatever a text leaves open. So each text is read under several assumptions, and has a value only
if the readings agree.
"""

import io
import re
import threading
from contextlib import redirect_stdout, suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from dateparser.date import DateDataParser
from dateutil.relativedelta import relativedelta

from ...data.chinese import is_chinese
from .amounts import as_number

with redirect_stdout(io.StringIO()):  # it prints an advertisement
    import jionlp

_LOCK = threading.Lock()  # both libraries keep the text and the time of a call in shared objects
_RELATIVE = re.compile(
    r"\b(today|tonight|tomorrow|yesterday|now|ago|last|next|this|later)\b"
    r"|\b(in \S+ (min(ute)?|hour|day|week|month|year)s?)\b"
    r"|[上下这本]个?(周|星期|礼拜|月|季)|[今明昨前后去][天日年晚早]|[前后]$|现在",
    re.IGNORECASE,
)
_SAYS_HALF_OF_DAY = re.compile(r"[ap]\.?m\b|noon|midnight|[上中下]午|[早晚夜晨]|\b0\d:", re.IGNORECASE)
_CHINESE_CLOCK = re.compile(r"[点时:]|分钟")
# The libraries drop such words, or invent the other end of the range. A plain offset is fine.
_OPEN_RANGE = re.compile(r"\b(before|after|from|since|until|till|by|between)\b|[前后]$", re.IGNORECASE)
_OFFSET = re.compile(
    r"day (before yesterday|after tomorrow)|from now"
    r"|[\d一二两三四五六七八九十百半](个月|个?(天|周|星期|年|小时|分钟))[之以]?[前后]$",
    re.IGNORECASE,
)
_NIGHT = re.compile(r"night|[晚夜]", re.IGNORECASE)
_ORDINAL = re.compile(r"(\d+)(?:st|nd|rd|th)\b", re.IGNORECASE)
_YEARS = range(1800, 2300)
_DAY, _MINUTE = timedelta(days=1), timedelta(minutes=1)
# Far enough to reach the previous and the next Friday, 31st or 3 March.
_SHIFTS = [
    sign * shift
    for sign in (-1, 1)
    for shift in (relativedelta(weeks=1), relativedelta(months=1), relativedelta(months=2), relativedelta(years=1))
]


class _Reading(NamedTuple):
    first: date
    last: date
    clock: datetime | None = None  # if the text has a time of day

    def days(self) -> str:
        if self.first == self.last:
            return self.first.isoformat()
        for unit, pattern in ((relativedelta(months=1, day=1), "%Y-%m"), (relativedelta(years=1, yearday=1), "%Y")):
            if self.first + unit == self.last + _DAY and self.last + _DAY - unit == self.first:
                return self.first.strftime(pattern)
        return f"{self.first}/{self.last}"


def as_date(text: str, now: datetime, slot_type: str) -> str | None:
    """Return a day, a month, a year or a range of days. Friday is ambiguous unless the type says past or future."""
    base = now.replace(tzinfo=None)
    if _RELATIVE.search(text):
        return reading.days() if (reading := _read(text, base)) else None
    base = datetime.combine(base.date(), time(12))  # so that all of a day's requests share the cache
    found = [_read(text, base + shift) for shift in (relativedelta(), *_SHIFTS)]
    readings = sorted({one._replace(clock=None) for one in found if one})
    if len(readings) == 1 and all(found):
        return readings[0].days()
    if slot_type == "date" or _moves_daily(text, base):
        return None
    past = [one for one in readings if one.first <= base.date()]
    future = [one for one in readings if one.last >= base.date()]
    return next((one.days() for one in (past[-1:] if slot_type == "past_date" else future[:1])), None)


def as_time(text: str, now: datetime) -> str | None:
    """Return a time of day, with its date and offset if the text gives the day."""
    base = now.replace(tzinfo=None)
    reading, soon = _read(text, base), _read(text, base + _MINUTE)
    if not (reading and reading.clock and soon and soon.clock):
        return None
    clock = reading.clock
    if clock.time() != soon.clock.time():  # "in two hours" is elapsed time, also when the clocks change
        moment = (now.astimezone(UTC) + (clock.replace(tzinfo=None) - base)).astimezone(now.tzinfo)
        return moment.isoformat(timespec="minutes") if _RELATIVE.search(text) else None
    if 1 <= clock.hour <= 12 and not _SAYS_HALF_OF_DAY.search(text):
        return None
    if (clock.hour == 12 and re.search("[晚夜晨]", text)) or (
        clock.hour < 11 and "中午" in text
    ):  # jionlp misreads these
        return None
    if as_date(text, now, "date"):
        if 0 < clock.hour < 6 and _NIGHT.search(text):  # one o'clock tonight is tomorrow
            return None
        return clock.replace(tzinfo=clock.tzinfo or now.tzinfo).isoformat(timespec="minutes")
    return clock.timetz().isoformat(timespec="minutes") if _moves_daily(text, base) else None


def _moves_daily(text: str, base: datetime) -> bool:
    """Check for a text that names no day, such as 3 pm or three days."""
    return len({_read(text, base + days * _DAY) for days in (-1, 0, 1)} - {None}) == 3


@lru_cache(maxsize=4_096)
def _read(text: str, base: datetime) -> _Reading | None:
    if _OPEN_RANGE.search(_OFFSET.sub("", text)):
        return None
    with _LOCK:
        if is_chinese(text).any():
            reading, *others = [_read_chinese(re.sub(" |[之以](?=[前后]$)", "", text), base)]
        else:
            orders = ("MDY", "DMY") if re.search(r"\d\W+\d", text) else ("MDY",)
            reading, *others = {_read_english(text, base, order) for order in orders}
    return reading if reading and not others and reading.first.year in _YEARS and reading.last.year in _YEARS else None


def _read_english(text: str, base: datetime, order: str) -> _Reading | None:
    settings = {"RELATIVE_BASE": base, "DATE_ORDER": order, "RETURN_TIME_AS_PERIOD": True}
    with suppress(ValueError, OverflowError):
        found = DateDataParser(languages=["en"], settings=settings).get_date_data(text)
        if not (moment := found.date_obj) or as_number(text) is not None or len(text) < 3:  # a bare 3 would be March
            return None
        day = moment.date()
        if any(int(number) != day.day for number in _ORDINAL.findall(text)):  # the 31st of a month that has none
            return None
        if found.period == "week" and re.search(r"(last|this|next) week$", text, re.IGNORECASE):
            return _Reading(day - day.weekday() * _DAY, day + (6 - day.weekday()) * _DAY)
        if found.period == "month":
            if re.search(r"\b\d\d?\b(?! ?month)", text) and not re.search(r"\d{4}", text):  # a day was dropped
                return None
            return _Reading(day.replace(day=1), day + relativedelta(day=31))
        if found.period == "year":
            return _Reading(date(day.year, 1, 1), date(day.year, 12, 31))
        return _Reading(day, day, moment if found.period == "time" else None)
    return None


def _read_chinese(text: str, base: datetime) -> _Reading | None:
    if month := re.fullmatch("(.+月)份?", text):  # jionlp refuses a month without a year or a day
        day = _read_chinese(f"{month[1]}1号", base)
        return day and _Reading(day.first, day.first + relativedelta(day=31))
    with suppress(Exception):  # it raises errors of many types for a text that is no time
        found = jionlp.parse_time(text, time_base=base, strict=True)
        first, last = map(datetime.fromisoformat, found["time"])
        if text.endswith("周末") and last.weekday() == 6:  # it gives only the Sunday
            return _Reading(last.date() - _DAY, last.date())
        is_exact = found["definition"] == "accurate"
        if is_exact and found["type"] == "time_point" and _CHINESE_CLOCK.search(text):
            return _Reading(first.date(), first.date(), first)
        if (is_exact and not text.endswith(("初", "底", "末"))) or re.fullmatch("[上下这本]+个?(周|星期|礼拜)", text):
            return _Reading(first.date(), last.date())
        if first.date() == last.date():  # a part of one day, such as 昨天晚上
            return _Reading(first.date(), last.date())
    return None
