"""Turn a tagger's outputs into labelled spans of the raw text, and convert between spans and the tags of words."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ..examples import OUTSIDE, WORD, Example, Span, as_bio, inside, marks_entities
from ..models.spec import Spec
from ..windows import Output

GOES_ON = 0.25  # inside a word, a tag goes on unless its probability falls below this


class Labelled(NamedTuple):
    label: str
    start: int
    end: int


def find_spans(text: str, output: Output, spec: Spec) -> tuple[list[Labelled], float]:
    """Return the spans, and the probability of the least certain tag."""
    pieces = list(_tagged_pieces(text, output, spec))
    confidence = min((probability for _, _, probability in pieces), default=1.0)
    spans = spans_of([piece for piece, _, _ in pieces], [tag for _, tag, _ in pieces])
    return spans if marks_entities(spec.labels) else _joined(spans), confidence


def spans_of(words: Sequence[Span], tags: Sequence[str]) -> list[Labelled]:
    """I-X goes on after B-X or I-X, and otherwise begins an entity. Any other kind of tag marks a single word."""
    spans: list[Labelled] = []
    previous, are_entities = OUTSIDE, marks_entities({*tags})
    for (start, end), tag in zip(words, map(as_bio, tags) if are_entities else tags, strict=True):
        if are_entities and tag != OUTSIDE and tag == inside(previous):
            spans[-1] = spans[-1]._replace(end=end)
        elif tag != OUTSIDE:
            spans.append(Labelled(tag[2 * are_entities :], start, end))
        previous = tag
    return spans


def true_spans(example: Example) -> list[Labelled]:
    return [] if example.tags is None else spans_of(example.word_spans(), example.tags)


def tags_of(words: Sequence[Span], spans: Sequence[Labelled], are_entities: bool) -> list[str]:
    """Give each word the tag of the first span that it overlaps. Both must be in the order of the text."""
    tags, previous = [], None
    for start, end in words:
        index = bisect_right(spans, start, key=attrgetter("end"))
        span = spans[index] if index < len(spans) and spans[index].start < end else None
        prefix = "" if not are_entities else "I-" if span == previous else "B-"
        tags.append(prefix + span.label if span else OUTSIDE)
        previous = span
    return tags


def _tagged_pieces(text: str, output: Output, spec: Spec) -> Iterator[tuple[Span, str, float]]:
    """Yield each word with the tag of its first token and that tag's probability. Some models also cut words."""
    probabilities, offsets, last_token = _token_probabilities(output, len(spec.labels)), output.encoded.offsets, None
    ids = {label: index for index, label in enumerate(spec.labels)}
    for word in WORD.finditer(text):
        if not (tokens := output.encoded.tokens_of(word.span())):  # the tokenizer drops it
            continue
        start, best = word.start(), int(probabilities[tokens[0]].argmax())
        tag, probability = spec.labels[best], float(probabilities[tokens[0], best])
        tag = inside(tag) if tokens[0] == last_token else tag  # one token may hold several Chinese characters
        for token in tokens[1:] if spec.splits_words else ():
            cut = offsets[token][0]
            if cut > start and probabilities[token, ids.get(inside(tag), best)] < GOES_ON:
                yield (start, cut), tag, probability
                start, best = cut, int(probabilities[token].argmax())
                tag, probability = spec.labels[best], float(probabilities[token, best])
        yield (start, word.end()), tag, probability
        last_token = tokens[-1]


def _token_probabilities(output: Output, labels: int) -> NDArray[np.float32]:
    """Take each token from the window in which it is most central."""
    probabilities = np.zeros((len(output.encoded.offsets), labels), dtype=np.float32)
    margins = np.full(len(probabilities), -1)
    for window, logits in zip(output.encoded.windows, output.windows, strict=True):
        positions = np.arange(len(window.tokens))
        margin = np.minimum(positions, positions[::-1])
        better = margin > margins[positions + window.tokens.start]
        tokens = positions[better] + window.tokens.start
        probabilities[tokens] = softmax(logits[positions[better] + window.first], axis=-1)
        margins[tokens] = margin[better]
    return probabilities


def _joined(spans: list[Labelled]) -> list[Labelled]:
    """Parts of speech have no I- tags, so the pieces of a word such as don't are joined if their tags agree."""
    joined: list[Labelled] = []
    for span in spans:
        if joined and (joined[-1].label, joined[-1].end) == (span.label, span.start):
            joined[-1] = joined[-1]._replace(end=span.end)
        else:
            joined.append(span)
    return joined
