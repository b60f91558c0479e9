"""Write sample tickets for the walk-through of a help desk: python docs/sample_tickets.py en|zh FILE.csv

A language model wrote these templates, so the tickets are model-labelled. They show the layout, and are no benchmark.
"""

import argparse
import random
import re
from pathlib import Path

from bertforge.tasks.files.sheets import save_sheet

_VALUES = {
    "en": {
        "location": "London|Paris|Berlin|New York|Chicago|Madrid|Leeds|San Diego|Toronto|Dublin|Sydney|Boston",
        "date": "yesterday|today|last Friday|last Monday|last month|last week|three days ago|12 May 2026|"
        "the 3rd of last month|the 21st of last month|2026-04-09|two weeks ago",
        "amount": "$20|$35.50|120 dollars|fifty dollars|15 euros|€9.99|£70|two hundred dollars|$1,250",
    },
    "zh": {
        "location": "北京|上海|广州|深圳|杭州|成都|南京|武汉|西安|重庆|天津|哈尔滨|苏州|石家庄",
        "date": "昨天|今天|前天|上周五|上周一|上个月|三天前|上个月3号|上个月28号|这个月10号|2026年5月12日|上周",
        "amount": "20元|35块|一百元|两百块|99.5元|五十块钱|1200元|三百二十元|80块钱",
    },
}
_TEMPLATES = {
    "en": {
        "query_order": "show my orders from {date} in {location}|what did I order in {location} {date}|"
        "find the order I placed {date}|look up my {location} orders|I want to check an order|"
        "list what I bought {date} in {location}",
        "refund": "I want a refund of {amount}|give me back the {amount} I paid {date}|"
        "refund my order from {date}|I was charged {amount} too much|I want my money back|"
        "pay back {amount} for the broken item",
        "change_address": "send my parcel to {location} instead|change my delivery address to {location}|"
        "I have moved to {location}|I need to change my address|update the address, I live in {location} now",
        "track_parcel": "where is my parcel|has my parcel reached {location}|"
        "the package sent {date} has not arrived|track the delivery to {location}|when will my package come",
    },
    "zh": {
        "query_order": "查一下{date}在{location}的订单|我想查在{location}{date}的订单|我要看{date}的订单|"
        "在{location}下的订单有哪些|我想查订单|{date}我在{location}买了什么|帮我找{location}{date}的购买记录|"
        "我想查询{date}在{location}下的单",
        "refund": "我要退款{amount}|把{date}付的{amount}退给我|{date}的订单申请退款|多扣了我{amount}|我想退货退钱|"
        "东西坏了，退我{amount}",
        "change_address": "包裹改寄到{location}|把收货地址改成{location}|我搬到{location}了，要换地址|"
        "我想修改收货地址|地址填错了，应该是{location}",
        "track_parcel": "我的快递到哪了|包裹到{location}了吗|{date}发的货还没收到|寄往{location}的快递什么时候到|"
        "物流怎么不更新",
    },
}
_AROUND = {
    "en": (("", "", "hi, ", "hello, ", "please ", "excuse me, "), ("", "", " please", ", thanks", ".", "?")),
    "zh": (("", "", "你好，", "您好，", "麻烦", "请问"), ("", "", "，谢谢", "。", "？", "，很急")),
}


def sample_tickets(language: str, count: int, seed: int = 0) -> list[dict[str, str]]:
    """Return rows with a text, in which each slot is marked as [value](slot), and its intent."""
    rng, rows, (openings, endings) = random.Random(seed), [], _AROUND[language]

    def marked(slot: re.Match[str]) -> str:
        return f"[{rng.choice(_VALUES[language][slot[1]].split('|'))}]({slot[1]})"

    for _ in range(count):
        intent, templates = rng.choice(list(_TEMPLATES[language].items()))
        text = re.sub(r"{(\w+)}", marked, rng.choice(templates.split("|")))
        rows.append(
            {"text": rng.choice(openings) + text + rng.choice(endings), "intent": intent, "origin": "model-labelled"}
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language", choices=list(_TEMPLATES))
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} already exists. Name a new file.")
    save_sheet(args.out, sample_tickets(args.language, 400, args.seed))
