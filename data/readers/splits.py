"""Recognise the files of a data set's splits in a folder, such as train-00000.parquet and test/a.jsonl."""

import re
from bisect import bisect_left

from ...common.errors import UserError

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORD = re.compile(rf"(?<![^-._ /\d])({'|'.join(_SPLITS)})(?=[-._ /\d])", re.IGNORECASE)


def other_splits(names: list[str], wanted: str, folder: str) -> set[str]:
    """Return those of a folder's files, named relative to it, that belong to another split than `wanted`."""
    splits: dict[str, dict[str, str]] = {}  # the files of one data set have the same start of their names
    for name in (names := sorted(names)):
        if word := _SPLIT_WORD.search(name):
            splits.setdefault(name[: word.start()], {})[name] = _SPLITS[word[0].lower()]
    others, chosen = set[str](), _SPLITS.get(wanted.lower())
    for start, files in splits.items():
        if len(present := set(files.values())) < 2 or not present & {"train", chosen}:
            continue
        # In a folder of articles, train_station.txt and test_cricket.txt are not splits.
        alike = names[bisect_left(names, start) : bisect_left(names, f"{start}\U0010ffff")]
        if 2 * len(files) < sum("/" not in name[len(start) :] for name in alike):
            continue
        if chosen not in present:
            raise UserError(f"{folder} has no split {wanted}, only {sorted(present)}. Name its files instead.")
        others |= {name for name, split in files.items() if split != chosen}
    return others
