"""Schemas, and the normalised values of slots."""

import json
from datetime import datetime

import pytest

from bertforge.common.errors import UserError
from bertforge.tasks.examples import Example
from bertforge.tasks.slots.schema import Intent, Schema, read_schema
from bertforge.tasks.slots.values import value_of

FRIDAY = "2026-03-20T10:07"


def resolved(slot_type, text, time=FRIDAY, timezone=None, **schema):
    example = Example(text, time=datetime.fromisoformat(time), timezone=timezone)
    schema = {"timezone": "Asia/Shanghai", "slots": {"it": slot_type}} | {k.rstrip("_"): v for k, v in schema.items()}
    return value_of("it", text, example, Schema.model_validate(schema))


@pytest.mark.parametrize(
    ("texts", "value"),
    [
        ("上个月15号|上個月15號|上个月１５号|the 15th of last month|2026-02-15|15 Feb 2026|15/02/2026", "2026-02-15"),
        ("昨天|昨天晚上|yesterday|Yesterday morning", "2026-03-19"),
        ("上周五|last Friday|a week ago", "2026-03-13"),
        ("上个月|last month|2026年2月|February 2026", "2026-02"),
        ("去年|last year", "2025"),
        ("上周|last week", "2026-03-09/2026-03-15"),
        ("上个月31号|the 31st of last month|2月30号|03/04/2025|前几天|a few days ago|明天或后天|这个月底", None),
        ("上周末", "2026-03-14/2026-03-15"),
        ("后天|两天后|两天以后|the day after tomorrow|2 days from now|in 2 days", "2026-03-22"),
        ("15号以后|明天之前|2 days from tomorrow|after tomorrow|before next week|March 32|last month 15", None),
        ("December 9999|in 7973 years|9999年12月", None),
        ("三天|3 days|3pm|下午3点|15|北京|a|one|" + "yesterday " * 20, None),
    ],
)
def test_a_date_that_the_text_settles_is_the_same_for_every_type(texts, value):
    for text in texts.split("|"):
        assert [resolved(kind, text) for kind in ("date", "past_date", "future_date")] == [value] * 3, text


@pytest.mark.parametrize(
    ("texts", "past", "future"),
    [
        ("周一|Monday", "2026-03-16", "2026-03-23"),
        ("31号|the 31st", "2026-01-31", "2026-03-31"),
        ("3月5号|March 5", "2026-03-05", "2027-03-05"),
        ("5月|May", "2025-05", "2026-05"),
    ],
)
def test_an_open_date_needs_the_schema_to_say_past_or_future(texts, past, future):
    for text in texts.split("|"):
        assert [resolved(kind, text) for kind in ("date", "past_date", "future_date")] == [None, past, future], text


def test_a_leap_day_without_a_year_is_not_taken_for_a_whole_date():
    assert resolved("date", "2月29号", "2027-01-02T10:00") is None


def test_dates_follow_the_writers_time_zone():
    late = "2026-02-28T20:00+00:00"  # 1 March in Shanghai
    assert resolved("date", "上个月15号", late) == "2026-02-15"
    assert resolved("date", "上个月15号", late, "Europe/London") == "2026-01-15"
    assert resolved("date", "today", "2026-02-28T20:00-05:00") == "2026-02-28"
    assert resolved("time", "in 2 hours", "2026-03-29T00:30", "Europe/London") == "2026-03-29T03:30+01:00"


def test_times_need_their_half_of_the_day():
    times = {"下午3点": "15:00", "3pm": "15:00", "15:30": "15:30", "09:30": "09:30", "3点": None, "3:30": None}
    times |= dict.fromkeys(("明天下午三点半", "tomorrow at 3:30 pm"), "2026-03-21T15:30+08:00")
    times |= dict.fromkeys(("tomorrow at 3", "晚上", "tonight", "yesterday", "Monday at 3pm"))
    times |= dict.fromkeys(("凌晨12点", "明天凌晨12点半", "今晚1点", "after 3pm"))
    assert {text: resolved("time", text) for text in times} == times


def test_numbers_and_money_are_exact_or_unresolved():
    numbers = {
        "两万五": 25_000,
        "一百二": 120,
        "3.5万": 35_000,
        "twenty-five": 25,
        "a thousand": 1_000,
        "1,740.5": 1740.5,
    }
    numbers |= dict.fromkeys(("三四百", "几百", "1,5", "1.740,50", "two three", "nan", "1e999", "9" * 50))
    assert {text: resolved("number", text) for text in numbers} == numbers
    amounts = {"$1,740": (1740, "USD"), "five hundred bucks": (500, "USD"), "€9.99": (9.99, "EUR"), "12": (12, "USD")}
    amounts |= {"五块五": (5.5, None), "港币200": (200, "HKD")}
    assert {text: tuple(resolved("money", text, currency="USD").values()) for text in amounts} == amounts
    assert resolved("money", "$5") == {"amount": 5, "currency": None}
    assert resolved("money", "三百块", currency="CNY") == {"amount": 300, "currency": "CNY"}
    assert resolved("money", "100多块") is None and resolved("money", "€1.000") is None
    assert [resolved(["Savings", "no"], text) for text in ("savings", "loan")] == ["Savings", None]


def test_a_slot_that_loses_its_support_takes_others_with_it():
    intent = Intent(only_after={"b": "a"}, only_with={"c": "b"}, allowed="a, b, c")
    assert intent.counting(["c", "a", "b", "d"]) == [0, 1, 2]
    assert intent.counting(["b", "a", "c"]) == [1]
    assert intent.counting(["b", "a", "b"]) == [1, 2]


def schema_from(tmp_path, text, encoding="utf-8"):
    (tmp_path / "schema.yaml").write_text(text, encoding=encoding)
    return read_schema(tmp_path / "schema.yaml")


def test_a_schema_is_read_as_people_write_it(tmp_path):
    text = "intents:\r\n\tno:\r\n\t\trequired: 日期, 1\r\n\tyes:\r\nslots:\r\n\t日期:\xa0Date\r\n\t1: [on, off]\r\n"
    schema = schema_from(tmp_path, text, "utf-16")
    assert schema.intent("no").missing(["1"]) == ["日期"] and schema.intent("yes").allows("anything")
    assert (schema.slot("日期").type, schema.slot("1").values) == ("date", ["on", "off"])


def test_a_schema_of_the_schema_guided_data_set_is_read(tmp_path):
    slots = [
        {"name": name, "is_categorical": name == "kind", "possible_values": ["a", "b"]}
        for name in ("kind", "to", "result")
    ]
    intents = [{"name": "Send", "required_slots": ["to"], "optional_slots": {"kind": "a"}}]
    schema = schema_from(tmp_path, json.dumps([{"slots": slots, "intents": intents}]))
    assert schema.intents == {"Send": Intent(required=["to"], allowed=["kind"])}
    assert {name: slot.values for name, slot in schema.slots.items()} == {"kind": ["a", "b"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("intents: {a: {requires: [b]}}", "intents.a.requires"),
        ("slots: {a: day}", "slots.a.type"),
        ("slots: {a: date, a: money}", "a is given twice"),
        ("timezone: ../../etc/passwd", "no time zone"),
        ("intents: [", "not valid YAML"),
        ("[" * 5_000, "not valid YAML"),
        ("- a", "is a list"),
        ("#" * 300_000, "over the limit"),
    ],
    ids=range(8),
)
def test_a_faulty_schema_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        schema_from(tmp_path, text)
