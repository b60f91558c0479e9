"""Recognise Chinese characters, and import the libraries that only Chinese needs."""

import importlib
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from ..common.errors import UserError

_CHINESE_RANGES = ((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))
CHINESE = "".join(f"{chr(first)}-{chr(last)}" for first, last in _CHINESE_RANGES)  # goes inside a regex's [...]


def is_chinese(text: str) -> NDArray[np.bool_]:
    """Return one flag for each character of the text."""
    codes = np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32)
    return np.logical_or.reduce([(first <= codes) & (codes <= last) for first, last in _CHINESE_RANGES])  # type: ignore[no-any-return]


def chinese_extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"Chinese support needs the package {name}. Run: pip install opencc pypinyin rjieba") from error
