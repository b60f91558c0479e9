"""The mask rate, the batch ramp and the token budget."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical_runs, checkpoints, metrics, signal_at, small, train

from bertforge.common.errors import UserError
from bertforge.data.stream.masking import NO_LABEL
from bertforge.recipes.loader import load_settings
from bertforge.train.engine.engine import Engine
from bertforge.train.settings import TrainSettings

TINY = load_settings("tiny", [])
RAMPS = "train.first_batch=8 train.global_batch=40 train.batch_ramp=0.667 data.mask_rate=0.5 data.final_mask_rate=0.1"


def sizes(settings):
    return [
        after - before
        for before, after in pairwise(settings.schedules.rows_through(n) for n in range(settings.train.steps + 1))
    ]


@given(first=st.integers(1, 50), rise=st.integers(0, 500), ramp=st.floats(0.01, 1), rows=st.integers(1, 20_000))
def test_a_budget_gives_the_fewest_steps_that_cover_it_under_any_ramp(first, rise, ramp, rows):
    def with_steps(steps):
        ramped = TrainSettings(steps=steps, first_batch=first, global_batch=first + rise, batch_ramp=ramp)
        return TINY.model_copy(update={"train": ramped})

    steps = with_steps(1).steps_for(rows * 128)
    batches = sizes(with_steps(steps))
    assert sum(sizes(with_steps(steps - 1))) < rows <= sum(batches)
    assert batches == sorted(batches) and first <= batches[0] and batches[-1] <= first + rise


@pytest.mark.parametrize("spelling", ["2.5B", "2.5e9", "2500m", "2_500_000_000", "2,500,000,000"])
def test_a_budget_in_tokens_replaces_the_recipes_steps(spelling):
    assert load_settings("base", [f"train.tokens={spelling}"]).train.steps == 4_769  # 2.5e9 / (4,096 x 128) = 4,768.4


def test_steps_replace_a_recipes_budget(tmp_path):
    (tmp_path / "mine.yaml").write_text("train:\n  tokens: 1M\n  global_batch: 10\ndata:\n  seq_len: 100\n")
    steps = [load_settings(str(tmp_path / "mine.yaml"), changes).train.steps for changes in ([], ["train.steps=7"])]
    assert steps == [1_000, 7]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("train.tokens=1B train.steps=5", "Give one of them"),
        ("train.tokens=lots", "such as 500M"),
        ("train.tokens=2,5B", "such as 500M"),
        ("train.tokens=0", "such as 500M"),
        ("train.first_batch=5000", "above train.global_batch"),
        ("train.micro_batch=0", r"^train.micro_batch=0: .*greater than 0.$"),
        ("train.gradient_checkpointing=some", "'selective' or 'full'"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(UserError, match=message):
        load_settings("base", changes.split())


def print_each_batch(ranks):
    accumulate = Engine.accumulate

    def printing(engine, batch, step):
        masked = int((batch.labels != NO_LABEL).sum())
        tokens = int(batch.lengths.sum() - 2 * (batch.positions == 1).sum())
        print("batch", len(batch.labels), masked / tokens)
        return accumulate(engine, batch, step)

    Engine.accumulate = printing


def test_a_run_follows_both_ramps_on_any_ranks_and_resumes_inside_them(tmp_path, corpus):
    output = train(small(corpus, tmp_path / "whole", RAMPS), faults=[print_each_batch])
    seen = [line.split()[1:] for line in output.splitlines() if line.startswith("batch")]
    assert [int(rows) for rows, _ in seen] == [8, 12, 16, 20, 24, 28, 32, 36, 40, 40, 40, 40]
    assert [float(masked) for _, masked in seen] == pytest.approx([0.5 - 0.4 * n / 11 for n in range(12)], abs=0.015)
    assert checkpoints(tmp_path / "whole")[12].record().progress.next_row == 336  # none skipped or repeated

    train(small(corpus, tmp_path / "resumed", RAMPS), faults=[signal_at(5)])
    train(small(corpus, tmp_path / "resumed", RAMPS))
    assert_identical_runs(tmp_path / "whole", tmp_path / "resumed")
    train(small(corpus, tmp_path / "two_ranks", RAMPS + " train.micro_batch=auto"), ranks=2)
    assert metrics(tmp_path / "two_ranks") == pytest.approx(metrics(tmp_path / "whole"), abs=1e-4)
