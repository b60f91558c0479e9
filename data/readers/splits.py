"""Recognise the files of a data set's splits in a folder, such as train-00000.parquet and test/a.jsonl."""

import re
from bisect import bisect_left

from ...common.errors import UserError

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ONLY_A_NUMBER = re.compile(r"/.*|([-._ ]*+(of|part|data|set|[a-f]*\d[\da-f]*+))*+(\.\w+)+", re.IGNORECASE)


def other_splits(names: list[str], wanted: str, folder: str) -> set[str]:
    """Return those of a folder's files, named relative to it, that belong to another split than `wanted`.

    A file without the name of a split counts as training data.
    """
    chosen = _SPLITS.get(wanted.lower(), wanted.lower())
    split_of = _named_splits(sorted(names), {chosen: chosen} | _SPLITS, least=2 if chosen == "train" else 1)
    others = {name for name in names if split_of.get(name, "train") != chosen}
    if len(others) < len(names):
        return others
    if "train" in split_of.values():
        raise UserError(f"{folder} has no split {wanted}, only {sorted({*split_of.values()})}. Name its files instead.")
    return set()


def _named_splits(names: list[str], words: dict[str, str], least: int) -> dict[str, str]:
    """Return the split of each file of a data set that has at least `least` splits."""
    pattern = re.compile(rf"(?<![^-._ /\d])({'|'.join(map(re.escape, words))})(?=[-._ /\d])", re.IGNORECASE)
    data_sets: dict[str, list[re.Match[str]]] = {}  # the files of one data set have the same start of their names
    for word in filter(None, map(pattern.search, names)):
        data_sets.setdefault(word.string[: word.start()], []).append(word)
    split_of: dict[str, str] = {}
    for start, found in data_sets.items():
        # In a folder of articles, train_station.txt and test_cricket.txt are not splits.
        alike = names[bisect_left(names, start) : bisect_left(names, f"{start}\U0010ffff")]
        if 2 * len(found) < sum("/" not in name[len(start) :] for name in alike):
            found = [word for word in found if _ONLY_A_NUMBER.fullmatch(word.string, word.end())]
        splits = {word.string: words[word[0].lower()] for word in found}
        if len({*splits.values()}) >= least:
            split_of |= splits
    return split_of
