from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical_runs, prepare, refused, rows_of, signal_at, small, train, unmasked

from bertforge.common.errors import UserError
from bertforge.data.settings import DataSettings
from bertforge.data.stream.mixture import locate_row, open_mixture
from bertforge.data.stream.rows import Rows
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.recipes.loader import load_settings


@given(weights=st.lists(st.integers(1, 30), min_size=1, max_size=5), start=st.integers(0, 10**13))
def test_each_corpus_gives_its_rows_in_order_and_in_exact_proportion(weights, start):
    located = [locate_row(row, weights) for row in range(start, start + 2 * sum(weights))]
    assert Counter(corpus for corpus, _ in located) == {corpus: 2 * weight for corpus, weight in enumerate(weights)}
    for corpus, weight in enumerate(weights):
        rows = [row for source, row in located if source == corpus]
        assert rows == list(range(rows[0], rows[0] + len(rows)))
        assert abs(rows[0] - start * weight / sum(weights)) <= len(weights) / 2


def test_the_rows_of_a_mixture_are_those_of_its_corpora(corpus, other_corpus):
    mixture = open_mixture(Path(f"{corpus.path}:0.75, {other_corpus.path}:0.25"))
    mixed = unmasked(Rows(mixture, "train", DataSettings(seq_len=32), seed=0).batch(range(40))).tolist()
    first, second = (
        unmasked(rows_of(one, 32).batch(range(n))).tolist() for one, n in ((corpus, 30), (other_corpus, 10))
    )
    assert (mixed[2::4], [row for number, row in enumerate(mixed) if number % 4 != 2]) == (second, first)


def test_without_weights_corpora_count_by_their_size(corpus, other_corpus):
    first, second = open_mixture(Path(f"{corpus.path},{other_corpus.path}")).fractions
    assert first / second == pytest.approx(corpus.manifest.tokens / other_corpus.manifest.tokens)


def test_a_recipe_may_list_the_corpora(tmp_path):
    (tmp_path / "mine.yaml").write_text("data:\n  corpus:\n    text/wiki: 3\n    books: 1\n")
    settings = load_settings(str(tmp_path / "mine.yaml"), [])
    assert (settings.data.corpus, settings.run.dir) == (Path("text/wiki:3,books:1"), Path("runs/mine-wiki+books"))


def test_a_mixed_run_resumes_bit_for_bit_and_only_with_the_same_weights(tmp_path, corpus, other_corpus):
    mixed = f"data.corpus={corpus.path}:2,{other_corpus.path}:1"
    assert "as 33.3% of the rows" in train(small(corpus, tmp_path / "whole", mixed))
    train(small(corpus, tmp_path / "resumed", mixed), faults=[signal_at(5)])
    assert "would alter it" in refused(small(corpus, tmp_path / "resumed", mixed.replace(":2", ":3")))
    train(small(corpus, tmp_path / "resumed", mixed))
    assert_identical_runs(tmp_path / "whole", tmp_path / "resumed")


def test_bad_mixtures_are_refused(tmp_path, corpus, documents, tokenizer_dir):
    tokenizer = load_tokenizer(str(tokenizer_dir))
    tokenizer.add_tokens(["another"])
    other = prepare(tmp_path, documents[:9], tokenizer)
    for setting, message in [
        (f"{corpus.path},{other.path}", "a different tokenizer"),
        (f"{corpus.path}:1,{corpus.path}", "give each corpus a weight"),
        (f"{corpus.path}:1,{corpus.path}:0", "above 0"),
        (f"{corpus.path}:1,nowhere:1", "no corpus at nowhere"),
    ]:
        with pytest.raises(UserError, match=message):
            open_mixture(Path(setting))
