"""Read tagged sentences in the CoNLL and CoNLL-U layouts, which have one word on each line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from ...common.errors import UserError
from ...data.readers.records import FilePath, Record, read_lines
from ..examples import OUTSIDE, marks_entities

_SNIFFED_LINES = 200
_CONLL_HEADER = re.compile(r"(\w+\s+)?(words?|tokens?)\s+(tags?|labels?|ner|ner_tags?)\s*", re.IGNORECASE)
_KEY_AND_VALUE = re.compile(r"# [\w.\-\[\] ]*[\w\]] ?[=:] ")
_INTENT = re.compile(r"#\s*intent\s*[=:]\s*(\S.*?)\s*", re.IGNORECASE)
INTENT_COMMENT = "intent comment"  # the column; under the name "intent", it would compete with the tags for the label
_CONLLU_WIDTH = 10
_CONLLU_TAGS = {"upos": 3, "xpos": 4, "feats": 5, "deprel": 7}
_ENTITY_IN_MISC = re.compile(r"(?:^|\|)(?:NER?|name)=([^|]+)", re.IGNORECASE)
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")

Sentence = list[tuple[int, list[str]]]  # the number and the fields of each line


def looks_like_conll(path: FilePath, encoding: str) -> bool:
    """Return whether the file has entity tags, or blocks of lines that each hold a word and a tag."""
    lines = islice(read_lines(path, encoding), _SNIFFED_LINES)
    top = [_fields(line) for _, line in lines if isinstance(line, str) and not line.startswith("-DOCSTART-")]
    top = [row for row in top if not _INTENT.fullmatch(" ".join(row))]
    top = [row for row in top if not (row and row[0].startswith("#")) or marks_entities(row[-1:])]
    rows = [row for row in top if row][1:]  # the first may be a header
    tags, breaks = {row[-1] for row in rows}, sum(bool(after and not row) for row, after in pairwise(top))
    in_blocks = len({*map(len, rows)}) == 1 and 0 < breaks <= len(rows) / 2 and len(tags) <= len(rows) / 2
    has_phrases = any(" " in field.strip() for row in rows for field in row)
    has_entity_tags = OUTSIDE in tags and marks_entities(tags) and not any(" " in tag for tag in tags)
    is_conllu = _is_conllu(rows) and any(row[0] == "1" for row in rows)
    return all(len(row) > 1 for row in rows) and (has_entity_tags or is_conllu or (in_blocks and not has_phrases))


def read_conll(path: FilePath, lines: Iterable[tuple[int, str]], labelled: bool) -> Iterator[Record]:
    """Yield a record for each sentence, with the intent of any comment between it and the sentence before."""
    lines = list(lines)
    intents = {number: found[1] for number, line in lines if (found := _INTENT.fullmatch(line))}
    sentences, previous = _sentences([line for line in lines if line[0] not in intents]), 0
    for sentence, record in zip(sentences, _records(path, sentences, labelled), strict=True):
        if intents:
            above = (intents[number] for number in range(sentence[0][0], previous, -1) if number in intents)
            record.fields[INTENT_COMMENT], previous = next(above, None), sentence[-1][0]
        yield record


def _records(path: FilePath, sentences: list[Sentence], labelled: bool) -> Iterator[Record]:
    """A line starts with the word, or with its number and the word."""
    rows = [row for sentence in sentences for _, row in sentence]
    if _is_conllu(rows):
        yield from _conllu_records(sentences, any(_ENTITY_IN_MISC.search(row[-1]) for row in rows))
        return
    if labelled and (bare := [number for sentence in sentences for number, row in sentence if len(row) < 2]):
        raise UserError(f"{path}, line {bare[0]}: a word without a tag. Each line needs both.")
    numbered = 2 * sum(len(row) > 2 and row[0].isdecimal() for row in rows) > len(rows)
    width = min(map(len, rows), default=0)
    tags_at = _tag_column(rows, width - numbered - 1)
    for sentence in sentences:
        words = [row[1 if numbered and len(row) > 2 else 0] for _, row in sentence]
        by_number = {str(at + 1): [row[at] for _, row in sentence] for at in range(1, width) if width > 2}
        fields = {"tokens": words, "tags": [row[tags_at] for _, row in sentence], **by_number}
        yield Record(f"line {sentence[0][0]}", fields)


def _tag_column(rows: list[list[str]], candidates: int) -> int:
    """The tags are in the last column, unless it holds nested entities, or a column of dashes parts it from them."""
    counts = [Counter(row[-at] for row in rows if row[-at] != OUTSIDE) for at in range(1, candidates + 1)]
    types = [{tag[2:] for tag in tags} if marks_entities({*tags}) else None for tags in counts]
    for at in range(1, candidates):
        follows_dashes = {*counts[at - 1]} in ({"-"}, {"_"})
        holds_the_last = (
            at == 1 and types[0] and types[0] <= (types[1] or set()) and counts[1].total() > counts[0].total()
        )
        if types[at] and (holds_the_last or (follows_dashes and not types[0])):
            return -at - 1
    return -1


def _sentences(lines: list[tuple[int, str]]) -> list[Sentence]:
    plain = [row for _, line in lines if not line.startswith("#") and (row := _fields(line))]
    width, tags = max((widths := Counter(map(len, plain))), key=widths.__getitem__, default=0), {r[-1] for r in plain}

    def is_comment(line: str, row: list[str], in_sentence: bool) -> bool:
        """A word such as #hashtag starts with the same sign as a comment."""
        if in_sentence or not line.startswith("#"):
            return line.startswith("-DOCSTART-") or bool(_KEY_AND_VALUE.match(line))
        has_tag = width == 1 or "\t" in line or row[-1] in tags or marks_entities(row[-1:])
        return len(row) != width or " " in row[0] or not has_tag

    sentences: list[Sentence] = [[]]
    for number, line in lines:
        if not (row := _fields(line)):
            sentences.append([])
        elif not is_comment(line, row, bool(sentences[-1])) and (sentences[-1] or not _CONLL_HEADER.fullmatch(line)):
            sentences[-1].append((number, row))
    return list(filter(None, sentences))


def _is_conllu(rows: list[list[str]]) -> bool:
    """Its last column has no tags, but _ or pairs such as SpaceAfter=No."""
    return (
        bool(rows)
        and all(
            len(row) == _CONLLU_WIDTH
            and _WORD_NUMBER.fullmatch(row[0])
            and (row[-1] == "_" or not marks_entities(row[-1:]))
            for row in rows
        )
        and any(row[-1] == "_" or "=" in row[-1] for row in rows)
    )


def _conllu_records(sentences: list[Sentence], has_entities: bool) -> Iterator[Record]:
    """The default tags are the entities if there are any, or else the universal parts of speech."""
    for sentence in sentences:
        rows = [row for _, row in sentence if row[0].isdecimal()]  # others are multiword tokens and empty nodes
        fields = {name: [row[at] for row in rows] for name, at in _CONLLU_TAGS.items()}
        entities = [found[1] if (found := _ENTITY_IN_MISC.search(row[-1])) else OUTSIDE for row in rows]
        fields |= {"tokens": [row[1] for row in rows], "tags": entities if has_entities else fields["upos"]}
        yield Record(f"line {sentence[0][0]}", fields)


def _fields(line: str) -> list[str]:
    """Split a line into fields. In a file with one character on each line, the word itself may be a space."""
    line = line.rstrip()
    return [field.strip() or " " for field in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)
