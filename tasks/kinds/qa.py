"""Extractive question answering: the span of a context that answers a question, if there is one."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from ...common.console import warn
from ...common.errors import UserError
from ...data.chinese import CHINESE
from ...data.readers.records import Record
from ..examples import Answer, Example, Prediction
from ..files.cells import as_number, as_text, read_inputs
from ..files.columns import Columns, Table, folded
from ..models.spec import LONGEST_ANSWER, Spec
from ..windows import Encoded, Output
from .kind import Kind, Scored

_COLUMNS = ("answers", "answer")
_NO_ANSWER = (0, 0)  # the target of a window that does not hold the whole answer
_INSIDE_A_WORD = re.compile(rf"[^\W{CHINESE}]{{2}}")


def _recognises(table: Table) -> bool:
    return folded(table.label) in _COLUMNS and any("context" in folded(name) for name in table.rows[0].fields)


def _read_example(row: Record, columns: Columns) -> Example:
    example = read_inputs(row, columns)
    if example.pair is None:
        raise ValueError("a question needs a context (data.pair=NAME selects its column)")
    answers = (_locate(text, example.pair, start) for text, start in _answers(row, columns))
    return replace(example, answers=tuple(answers))


def _answers(row: Record, columns: Columns) -> list[Answer]:
    """Read a row's answers, given in SQuAD's layout, in the layout of `datasets`, or as one answer in a cell."""
    given: Any = row.fields[columns.label]
    if isinstance(given, dict):
        texts = given["text"] if isinstance(given["text"], list) else [given["text"]]
        starts = given.get("answer_start", [None] * len(texts))
        found = list(zip(texts, starts if isinstance(starts, list) else [starts], strict=True))
    elif isinstance(given, list):
        found = [(one["text"], one.get("answer_start")) if isinstance(one, dict) else (one, None) for one in given]
    else:
        found = [(given, row.fields.get("answer_start"))]
    return [
        Answer(as_text(text), None if (number := as_number(start)) is None else max(0, int(number)))
        for text, start in found
        if as_text(text).strip()
    ]


def _locate(text: str, context: str, near: int | None) -> Answer:
    """Find the answer in its context. Offsets are often wrong or missing: then take the nearest whole-word match."""
    text = text.strip()
    if near is not None and context.startswith(text, near):
        return Answer(text, near)

    def rank(start: int) -> tuple[bool, int]:
        cuts_a_word = any(edge and _INSIDE_A_WORD.match(context, edge - 1) for edge in (start, start + len(text)))
        return cuts_a_word, abs(start - (near or 0))

    return Answer(text, min((found.start() for found in re.finditer(re.escape(text), context)), key=rank, default=None))


def _report_misplaced_answers(table: Table, examples: list[Example]) -> list[Example]:
    moved = sum(
        start is not None and text in (context := example.pair or "") and not context.startswith(text, start)
        for row, example in zip(table.rows, examples, strict=True)
        for text, start in _answers(row, table.columns)
    )
    if moved:
        warn(f"{moved:,} answers are not at their answer_start, so their nearest occurrence is used.")
    if lost := sum(answer.start is None for example in examples for answer in example.answers or ()):
        warn(f"{lost:,} answers are not in their context at all.")
    return examples


def _logits(output: Any, attention_mask: Tensor) -> Tensor:
    """Return start and end logits as [batch, length, 2], without the positions of any prompt-tuning tokens."""
    logits = torch.stack((output.start_logits, output.end_logits), dim=-1)[:, -attention_mask.shape[1] :]
    return logits.masked_fill(attention_mask[..., None] == 0, float("-inf"))


def _targets(example: Example, encoded: Encoded, label_ids: dict[str, int]) -> list[tuple[int, int]]:
    spans = [(start, start + len(text)) for text, start in example.answers or () if start is not None]
    if example.answers and not spans:
        problem = f"the answer {example.answers[0].text[:60]!r} is not in its context"
        raise UserError(f"In the training file, {example.location}: {problem}. Fix or remove it.")
    tokens, targets = encoded.tokens_of(spans[0]) if spans else range(0), []
    for window in encoded.windows:
        shift = window.first - window.tokens.start
        whole = tokens and tokens[0] in window.tokens and tokens[-1] in window.tokens
        targets.append((tokens[0] + shift, tokens[-1] + shift) if whole else _NO_ANSWER)
    return targets


def _fit_spec(spec: Spec, examples: list[Example], targets: list[list[tuple[int, int]]]) -> dict[str, Any]:
    pairs = zip(examples, targets, strict=True)
    if cut := sum(bool(example.answers) and {*spans} == {_NO_ANSWER} for example, spans in pairs):
        warn(f"{cut:,} answers fit in no single window, and are not learnt. Raise window.length or window.overlap.")
    longest = max(last - first + 1 for first, last in chain.from_iterable(targets))
    may_abstain = spec.may_abstain or any(not example.answers for example in examples)
    return {"longest_answer": max(LONGEST_ANSWER, longest), "may_abstain": may_abstain}


def _decode(example: Example, output: Output, spec: Spec) -> Prediction:
    """Pick the span with the highest sum of logits in any window. Position 0 means "no answer in this window"."""
    spans, abstentions = [], []
    for window, logits in zip(output.encoded.windows, output.windows, strict=True):
        allowed = logits[[0, *range(window.first, window.first + len(window.tokens))]].astype(np.float64)
        log_probs = log_softmax(allowed, axis=0)
        abstentions.append((allowed[0].sum(), log_probs[0].sum()))
        for extra in range(min(spec.longest_answer, len(window.tokens))):
            sums = allowed[1 : len(allowed) - extra, 0] + allowed[1 + extra :, 1]
            first = int(sums.argmax())
            log_prob = log_probs[1 + first, 0] + log_probs[1 + first + extra, 1]
            spans.append((sums[first], log_prob, window.tokens[first], window.tokens[first + extra]))
    if not spans or (spec.may_abstain and min(abstentions)[0] > max(spans)[0]):
        return {"answer": "", "start": None, "end": None, "confidence": float(np.exp(min(abstentions)[1]))}
    _, log_prob, first, last = max(spans)
    start, end = output.encoded.offsets[first][0], output.encoded.offsets[last][1]
    text = (example.pair or "")[start:end]
    start, answer = start + len(text) - len(text.lstrip()), text.strip()
    return {"answer": answer, "start": start, "end": start + len(answer), "confidence": float(np.exp(log_prob))}


def _score(examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scored:
    exact, f1s = [], []
    for example, prediction in zip(examples, predictions, strict=True):
        chinese = bool(re.search(f"[{CHINESE}]", example.text))
        predicted = _answer_words(prediction["answer"], chinese)
        accepted = [_answer_words(answer.text, chinese) for answer in example.answers or ()] or [[]]
        exact.append(predicted in accepted)
        f1s.append(max(_word_f1(predicted, answer) for answer in accepted))
    scores = {"f1": float(np.mean(f1s)), "exact_match": float(np.mean(exact))}
    return Scored(scores, [0.0 if right else max(1 - f1, 1e-3) for right, f1 in zip(exact, f1s, strict=True)])


def _answer_words(text: str, asked_in_chinese: bool) -> list[str]:
    """Normalise as SQuAD does: drop case, punctuation and articles. Each Chinese character counts as a word."""
    wide = asked_in_chinese or re.search(f"[{CHINESE}]", text)
    kept = (c for c in text.lower() if c not in string.punctuation and not (wide and unicodedata.category(c)[0] == "P"))
    return re.findall(rf"[{CHINESE}]|[^\s{CHINESE}]+", re.sub(r"\b(a|an|the)\b", " ", "".join(kept)))


def _word_f1(predicted: list[str], answer: list[str]) -> float:
    shared = (Counter(predicted) & Counter(answer)).total()
    return 2 * shared / (len(predicted) + len(answer)) if predicted or answer else 1.0


def _correct(example: Example, text: Any, spec: Spec) -> Example:
    answer = _locate(str(text), example.pair or "", None)
    if answer.start is None:
        raise UserError("The answer must be a part of the context, or empty if there is none.")
    return replace(example, answers=(answer,) if answer.text else ())


KIND = Kind(
    label_columns=_COLUMNS,
    input_names=("question", "context"),
    recognises=_recognises,
    read_example=_read_example,
    check_examples=_report_misplaced_answers,
    split_key=lambda example: ("", example.pair or ""),
    head="ForQuestionAnswering",
    pipeline_tag="question-answering",
    peft_task=None,  # peft's wrapper for this task drops token_type_ids
    outputs=("start", "end"),
    window=384,
    per_token=True,
    spec_of_config=lambda config: {"pairs": True, "may_abstain": True},
    logits=_logits,
    targets=_targets,
    fit_spec=_fit_spec,
    fields={"answer": str, "start": int, "end": int},
    decode=_decode,
    score=_score,
    expected=lambda example: " | ".join(answer.text for answer in example.answers or ()),
    answer_field="answer",
    answer_type=str,
    correct=_correct,
)
