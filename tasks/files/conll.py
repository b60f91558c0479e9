"""Read tagged sentences in the CoNLL layout, which has one word on each line."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from ...common.errors import UserError
from ...data.readers.records import FilePath, Record, format_suffix, read_lines
from ..examples import OUTSIDE, marks_entities

_SNIFFED_LINES = 200
_CONLL_HEADER = re.compile(r"(\w+\s+)?(words?|tokens?)\s+(tags?|labels?|ner|ner_tags?)\s*", re.IGNORECASE)


def looks_like_conll(path: FilePath, encoding: str) -> bool:
    """Return whether the file has entity tags, or blocks of lines that each hold a word and a tag."""
    lines = islice(read_lines(path, encoding), _SNIFFED_LINES)
    top = [_fields(line) for _, line in lines if isinstance(line, str) and not _is_comment(line)]
    rows = [row for row in top if row][1:]  # the first may be a header
    tags, breaks = {row[-1] for row in rows}, sum(bool(after and not row) for row, after in pairwise(top))
    in_blocks = len({*map(len, rows)}) == 1 and 0 < breaks <= len(rows) / 2 and len(tags) <= len(rows) / 2
    has_phrases = any(" " in field.strip() for row in rows for field in row)
    has_entity_tags = OUTSIDE in tags and marks_entities(tags) and not any(" " in tag for tag in tags)
    return all(len(row) > 1 for row in rows) and (has_entity_tags or (in_blocks and not has_phrases))


def read_conll(path: FilePath, lines: Iterable[tuple[int, str]], labelled: bool) -> Iterator[Record]:
    """Yield a record for each sentence. A line starts with the word, or its number and the word. The tag is last."""
    if format_suffix(path) == ".conllu":
        raise UserError(f"{path} has several columns of tags. Keep the words and one of them: cut -f2,4 FILE >x.conll")
    sentences: list[list[tuple[int, list[str]]]] = [[]]
    for number, line in lines:
        if not (fields := _fields(line)):
            sentences.append([])
        elif not _is_comment(line) and (sentences[-1] or not _CONLL_HEADER.fullmatch(line)):
            if len(fields) < 2 and labelled:
                raise UserError(f"{path}, line {number}: a word without a tag. Each line needs both.")
            sentences[-1].append((number, fields))
    sentences = list(filter(None, sentences))
    numbers = [len(row) > 2 and row[0].isdecimal() for sentence in sentences for _, row in sentence]
    numbered = 2 * sum(numbers) > len(numbers)
    for sentence in sentences:
        words = [row[1 if numbered and len(row) > 2 else 0] for _, row in sentence]
        yield Record(f"line {sentence[0][0]}", {"tokens": words, "tags": [row[-1] for _, row in sentence]})


def _fields(line: str) -> list[str]:
    """Split a line into fields. In a file with one character on each line, the word itself may be a space."""
    line = line.rstrip()
    return [field.strip() or " " for field in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)


def _is_comment(line: str) -> bool:
    return bool(re.match(r"-DOCSTART-|# [\w. ]*\w ?[=:] ", line))
