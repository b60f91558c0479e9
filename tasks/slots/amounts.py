"""Read numbers and amounts of money, in digits or in English or Chinese words."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import cn2an
from text_to_num import text2num

_SCALES = {
    "": 1,
    "k": 10**3,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "千": 10**3,
    "万": 10**4,
    "亿": 10**8,
}
_DIGITS = re.compile(rf"(-?(?:\d{{1,3}}(?:,\d{{3}}){{1,5}}|\d{{1,18}})(?:\.\d+)?) ?({'|'.join(_SCALES)})")
_CHINESE_NUMBER = re.compile("负?[零〇一二两三四五六七八九十百千万亿壹贰叁肆伍陆柒捌玖拾佰仟点]+")
_ROUGH = re.compile("^[^点]*?[一二两三四五六七八九]{2}")  # 三四百 means 300 or 400
_YUAN_AND_JIAO = re.compile(r"(?:(.+)[块元])?([一二两三四五六七八九\d])[毛角]?钱?")
_DOLLARS = ("USD", "AUD", "CAD", "HKD", "NZD", "SGD", "TWD")
_CURRENCIES = {
    **{code.lower(): (code,) for code in (*_DOLLARS, "CHF", "CNY", "EUR", "GBP", "INR", "JPY", "KRW")},
    **dict.fromkeys(("$", "dollar", "dollars", "buck", "bucks"), _DOLLARS),
    **dict.fromkeys(("us$", "us dollar", "us dollars", "美元", "美金"), ("USD",)),
    **dict.fromkeys(("€", "euro", "euros", "欧元"), ("EUR",)),
    **dict.fromkeys(("£", "pound", "pounds", "quid", "英镑"), ("GBP",)),
    **dict.fromkeys(("yuan", "rmb", "人民币", "元人民币", "块人民币"), ("CNY",)),
    **dict.fromkeys(("元", "块", "块钱", "元钱"), ("CNY", "HKD", "SGD", "TWD")),
    **dict.fromkeys(("hk$", "港币", "港元"), ("HKD",)),
    **dict.fromkeys(("nt$", "台币", "新台币"), ("TWD",)),
    **dict.fromkeys(("yen", "日元"), ("JPY",)),
    "¥": ("CNY", "JPY"),
    "₹": ("INR",),
}
_NAME = "|".join(map(re.escape, sorted(_CURRENCIES, key=len, reverse=True)))
_MONEY = re.compile(f"({_NAME})? ?(.+?) ?({_NAME})?")


def as_number(text: str) -> int | float | None:
    text = text.lower()
    if digits := _DIGITS.fullmatch(text):
        number = Decimal(digits[1].replace(",", "")) * _SCALES[digits[2]]
        return int(number) if number == int(number) else float(number)
    with suppress(ValueError, KeyError):
        if _CHINESE_NUMBER.fullmatch(text):
            return None if _ROUGH.match(text) else as_number(str(cn2an.cn2an(text, "normal")))
        return int(text2num(re.sub("^a (?=hundred|thousand|million)", "one ", text), "en"))
    return None


def as_money(text: str, usual_currency: str | None) -> dict[str, Any] | None:
    """Several currencies are called dollar or 元. Such a name gives the usual currency if that fits, or else None."""
    if not (parts := _MONEY.fullmatch(text.lower())) or re.fullmatch(
        r"\d{1,3}\.\d{3}", parts[2]
    ):  # €1.000 may be 1,000
        return None
    amount, names = as_number(parts[2]), list(filter(None, (parts[1], parts[3])))
    if amount is None and (small := _YUAN_AND_JIAO.fullmatch(text)):  # such as 五块五
        yuan, jiao = as_number(small[1] or "0"), as_number(small[2])
        amount, names = None if yuan is None or jiao is None else (10 * yuan + jiao) / 10, ["元"]
    if amount is None:
        return None
    codes = set.intersection(*({*_CURRENCIES[name]} for name in names)) if names else {usual_currency}
    return {"amount": amount, "currency": usual_currency if usual_currency in codes else _only(codes)}


def _only(codes: set[Any]) -> Any:
    return codes.pop() if len(codes) == 1 else None
