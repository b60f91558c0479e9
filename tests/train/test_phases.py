"""Runs with several phases, each at its own sequence length."""

import json
import signal

import pytest
from support import assert_identical_runs, attempt, checkpoints, metrics, refused, signal_at, small, train

from bertforge.common.errors import UserError
from bertforge.recipes.loader import load_settings
from bertforge.train.estimates.footprint import micro_batch

PHASES = "model.dropout=0.1 phase2.share=0.5 phase2.seq_len=64 phase2.global_batch=3 phase2.lr=1e-3 checkpoint.every=4"


def plan(recipe, changes=""):
    phases = load_settings(recipe, changes.split()).schedules.phases
    return [(len(phase.steps), phase.global_batch, phase.seq_len) for phase in phases]


@pytest.mark.parametrize(
    ("recipe", "changes", "expected"),
    [
        ("bert-base", "", [(900_000, 256, 128), (100_000, 256, 512)]),
        ("bert-large", "train.steps=100", [(90, 256, 128), (10, 256, 512)]),
        ("bert-base", "train.steps=100 train.global_batch=32", [(90, 32, 128), (10, 8, 512)]),
        ("large", "", [(63_000, 4_096, 128), (7_000, 1_024, 512)]),
        ("base", "data.seq_len=64", [(63_000, 4_096, 64), (7_000, 4_096, 64)]),
        ("base", "data.seq_len=64 phase2.seq_len=256", [(63_000, 4_096, 64), (7_000, 1_024, 256)]),
        ("base", "phase2.share=0", [(70_000, 4_096, 128)]),
        ("base", "train.steps=1 phase2.share=0.9", [(1, 4_096, 128)]),
        (
            "base",
            "train.steps=100 phase3.share=0.02 phase3.seq_len=8192 model.max_positions=8192",
            [(88, 4_096, 128), (10, 1_024, 512), (2, 64, 8_192)],
        ),
    ],
)
def test_recipes_and_overrides(recipe, changes, expected):
    assert plan(recipe, changes) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("phase2.seq_len=1024", "phase2.seq_len=1024 is longer"),
        ("phase3.share=0.9", "no steps for the first"),
        ("run.from=old train.epochs=1", "would not be its own"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(UserError, match=message):
        plan("base", changes)


def test_a_budget_in_tokens_counts_each_phase_at_its_own_size():
    settings = load_settings("bert-base", [f"train.tokens={256 * (900 * 128 + 100 * 512)}"])
    assert settings.train.steps == 1_000 and settings.schedules.tokens_through(901) == 256 * (900 * 128 + 512)


def test_a_phase_continues_the_schedule_unless_it_has_its_own_learning_rate():
    def learning_rates(changes):
        common = "train.steps=200 optimizer.lr=1 schedule.kind=linear schedule.warmup=0.1 schedule.final=0 "
        settings = load_settings("base", (common + changes).split())
        return [settings.schedules.learning_rate(step) for step in range(1, settings.train.steps + 1)]

    assert learning_rates("phase2.share=0.5") == learning_rates("phase2.share=0")
    alone = learning_rates("phase2.share=0 train.steps=100")
    assert learning_rates("phase2.share=0.5 phase2.lr=0.5") == pytest.approx(alone + [lr / 2 for lr in alone])


def test_the_automatic_micro_batch_serves_the_largest_phase():
    settings = load_settings("bert-base", [])
    assert settings.schedules.micro_batch_at(512, micro_batch(settings, 30_522, "bf16", 32, 80 * 2**30)) == 256 // 32


@pytest.fixture(scope="module")
def whole(tmp_path_factory, corpus):
    run = tmp_path_factory.mktemp("whole")
    assert "step 7: phase 2 begins, with 3 rows of 64" in train(small(corpus, run, PHASES))
    return run


def test_one_set_of_curves_and_the_rows_of_each_phase(whole, cli):
    assert list(metrics(whole, "seq_len").values()) == [32] * 6 + [64] * 6
    assert list(metrics(whole, "eval_loss")) == [4, 6, 8, 12] and list(checkpoints(whole)) == [6, 8, 12]
    shown = json.loads(cli("inspect", whole, "--step", 7, "--json")[1])
    assert shown["rows"] == [42, 43, 44]
    assert sum(shown["lengths"]) == metrics(whole, "tokens")[7] - metrics(whole, "tokens")[6] > 3 * 60


def test_a_run_killed_on_either_side_of_the_boundary_resumes_bit_for_bit(tmp_path, corpus, whole):
    settings = small(corpus, tmp_path, PHASES + " data.workers=2")
    for step, saved in ((6, 4), (7, 6), (10, 8)):
        assert attempt(settings, faults=[signal_at(step, signal.SIGKILL)]).status == -signal.SIGKILL
        assert max(checkpoints(tmp_path)) == saved
    train(settings)
    assert_identical_runs(whole, tmp_path)


def test_a_later_phase_is_checked_before_the_first_begins(tmp_path, corpus):
    assert "phase2.global_batch=1" in refused(small(corpus, tmp_path, PHASES + " phase2.global_batch=1"), ranks=2)
