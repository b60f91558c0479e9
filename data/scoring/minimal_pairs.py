"""Score minimal pairs: a model is right if it gives the grammatical sentence the higher pseudo-log-likelihood."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

from tokenizers import Tokenizer

from ...common.errors import UserError
from ..manifest import Vocabulary
from .cloze import Cloze, Predict, cloze_nats

_PAIRS_AT_ONCE = 2_000  # enough to fill batches of equal length, in bounded memory


class Pair(NamedTuple):
    good: str
    bad: str
    kind: str | None
    location: str


class Sentence(NamedTuple):
    ids: list[int]  # with [CLS] and [SEP]
    words: list[int | None]  # the word that each token belongs to


class Probe(NamedTuple):
    sentences: list[Sentence]  # the good and the bad sentence of each pair in turn
    mask_id: int

    @classmethod
    def of(cls, pairs: Sequence[Pair], tokenizer: Tokenizer, vocabulary: Vocabulary, positions: int) -> Self:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        sentences = []
        for pair in pairs:
            for text in (pair.good, pair.bad):
                found = tokenizer.encode(vocabulary.cleaning(text), add_special_tokens=False)
                if not found.ids:
                    raise UserError(f"{pair.location}: the tokenizer keeps nothing of a sentence. Fix or remove it.")
                if len(found) + 2 > positions:
                    raise UserError(f"{pair.location}: a sentence is longer than the model's {positions} positions.")
                sentences.append(Sentence([vocabulary.cls, *found.ids, vocabulary.sep], [None, *found.word_ids, None]))
        return cls(sentences, vocabulary.mask)

    def outcomes(self, pairs: range, predict: Predict, hide_later_pieces: bool = False) -> list[bool]:
        """Say for each of these pairs whether the model is right. A tie counts as wrong."""
        right = []
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = pairs[start : start + _PAIRS_AT_ONCE]
            both = [self.sentences[2 * pair + side] for pair in some for side in (0, 1)]
            clozes = [cloze for sentence in both for cloze in _clozes(sentence, hide_later_pieces)]
            nats = iter(cloze_nats(clozes, self.mask_id, predict))
            totals = [sum(islice(nats, len(sentence.ids) - 2)) for sentence in both]
            # Equal tokens must tie, whatever rounding their places in a batch bring.
            right += [totals[at] < totals[at + 1] and both[at].ids != both[at + 1].ids for at in range(0, len(both), 2)]
        return right


def _clozes(sentence: Sentence, hide_later_pieces: bool) -> Iterator[Cloze]:
    """Mask one token at a time. A word's later pieces make its earlier ones easy to guess, unless they are hidden."""
    ids, words = sentence
    for index in range(1, len(ids) - 1):
        stop = index + 1
        while hide_later_pieces and words[index] is not None and words[stop] == words[index]:
            stop += 1
        yield Cloze(ids, range(index, stop), [index])
