"""An epoch shows every token once, whatever the phases and the mixture."""

import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import numbered_corpus, unmasked

from bertforge.data.settings import DataSettings
from bertforge.data.stream.mixture import Mixture, open_mixture
from bertforge.data.stream.order import Leg, Order, plan_legs
from bertforge.data.stream.rows import Rows
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.progress import legs_after


def tokens_of_each_row(corpus, legs, phases):
    row = 0
    for seq_len, count in phases:
        batch = Rows(Mixture.of(corpus), "train", DataSettings(seq_len=seq_len), 3, legs).batch(range(row, row + count))
        yield from (tokens[tokens >= 5].tolist() for tokens in unmasked(batch))
        row += count


@given(
    lengths=st.lists(st.one_of(st.integers(1, 4), st.integers(1, 200)), min_size=1, max_size=20),
    block=st.integers(1, 300),
    phases=st.lists(st.tuples(st.sampled_from([8, 13, 40]), st.integers(1, 120)), min_size=1, max_size=3),
)
def test_every_epoch_holds_every_token_once_across_lengths(corpus, lengths, block, phases):
    with tempfile.TemporaryDirectory() as folder:
        legs = [leg._replace(block_slots=block) for leg in plan_legs(phases)]
        numbered, _ = numbered_corpus(folder, corpus, lengths, 500)
        seen = [token for row in tokens_of_each_row(numbered, legs, phases) for token in row]
    for start in range(0, len(seen), sum(lengths)):
        epoch = seen[start : start + sum(lengths)]
        assert len(set(epoch)) == len(epoch)


def test_a_later_length_gets_whole_sequences_from_all_over_the_corpus(tmp_path, corpus):
    numbered, _ = numbered_corpus(tmp_path, corpus, [100_000] * 10, 10**6)
    phases = [(32, 20_000), (512, 300)]
    rows = Rows(Mixture.of(numbered), "train", DataSettings(seq_len=512), 0, plan_legs(phases))
    batch = rows.batch(range(20_000, 20_300))
    assert (batch.positions.amax(dim=1) == 511).float().mean() > 0.8
    assert len(np.unique(unmasked(batch)[:, 1] // 100_000)) == 10


@pytest.mark.parametrize(
    ("changes", "mixed"),
    [("data.seq_len=32", False), ("phase2.share=0.3", False), ("phase2.share=0.3 train.first_batch=2", True)],
)
def test_a_budget_of_one_epoch_misses_nothing(corpus, other_corpus, changes, mixed):
    corpora = f"{corpus.path},{other_corpus.path}" if mixed else corpus.path
    settings = load_settings(
        "base", [f"data.corpus={corpora}", "train.epochs=1", "train.global_batch=8", *changes.split()]
    )
    mixture, schedules = open_mixture(Path(corpora)), settings.schedules
    counts = {
        one.path / shard.file: np.zeros(shard.tokens)
        for one in mixture.corpora
        for shard in one.manifest.splits["train"]
    }
    for phase in schedules.phases:
        rows = Rows(mixture, "train", settings.data.at_length(phase.seq_len), 0, legs_after(0, schedules))
        for row in range(schedules.rows_through(phase.steps.start - 1), schedules.rows_through(phase.steps[-1])):
            for (piece,), _ in rows.sequences(row):
                counts[piece.shard._path][piece.begin : piece.end] += 1
    seen = np.concatenate(list(counts.values()))
    assert seen.min() == 1 and (seen - 1).sum() < 4 * 8 * 128


def test_a_longer_branch_finishes_the_rows_that_its_source_had_planned(tmp_path, corpus):
    numbered, _ = numbered_corpus(tmp_path, corpus, [50] * 200, 10**6)
    source = plan_legs([(16, 300), (64, 20)])
    assert plan_legs([(16, 200), (64, 20)], source, row=100) == source
    legs = plan_legs([(16, 300), (64, 70)], source, row=100)
    assert legs == [Leg(16, 0, 300, 512), Leg(16, 300, 100, 512), Leg(64, 400, None, 512)]
    seen = [token for row in tokens_of_each_row(numbered, legs, [(16, 400), (64, 70)]) for token in row]
    assert len(set(seen)) == len(seen) > 9_000


def test_the_order_of_a_split_epoch_never_changes():
    """Runs resume by computing it again. The stored runs are too small to show all of it."""
    order = Order([10**9, 10**7], [Fraction(3), Fraction(1)], 2, plan_legs([(128, 1_000_000), (512, 1_000)]))
    found = [order.locate(row, seq_len, seed=0) for row, seq_len in ((5, 128), (999_998, 128), (1_000_000, 512))]
    assert [(corpus, next(spans).start % order.slots[corpus]) for corpus, spans in found] == [
        (0, 338242729),
        (1, 6979144),
        (0, 566511741),
    ]


def test_a_short_run_in_two_phases_samples_all_of_a_huge_corpus():
    order = Order([3 * 10**11], [Fraction(1)], 2, plan_legs([(128, 400_000), (512, 10_000)]))
    starts = (next(order.locate(row, 128, seed=0)[1]).start % order.slots[0] for row in range(2_000))
    assert len({start * 100 // order.slots[0] for start in starts}) == 100
