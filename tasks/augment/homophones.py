"""Chinese typos by sound, as a pinyin keyboard makes them: 定单 for 订单."""

import random
import re
from collections import Counter, defaultdict
from functools import cache

from ...data.chinese import CHINESE, chinese_extra

CANDIDATES = 8  # about the first page of a keyboard's suggestions
_RUN = re.compile(f"[{CHINESE}]+")


def mistyped_by_sound(text: str, probability: float, rng: random.Random) -> str:
    """Replace each character with that probability. The length of the text stays the same."""

    def mistyped(character: str, sound: str) -> str:
        others = [one for one in _common_characters().get(sound, ()) if one != character]
        return rng.choice(others) if others and rng.random() < probability else character

    def mistyped_run(run: re.Match[str]) -> str:
        sounds = chinese_extra("pypinyin").lazy_pinyin(run[0], errors=list)  # 行 is read by its neighbours
        return "".join(map(mistyped, run[0], sounds))

    return _RUN.sub(mistyped_run, text)


@cache
def _common_characters() -> dict[str, list[str]]:
    """Return the characters of each syllable that occur in the most words of the dictionary."""
    counts = Counter("".join(chinese_extra("pypinyin.constants").PHRASES_DICT))
    by_sound = defaultdict(list)
    for character, _ in counts.most_common():
        by_sound[chinese_extra("pypinyin").lazy_pinyin(character)[0]].append(character)
    return {sound: characters[:CANDIDATES] for sound, characters in by_sound.items()}
