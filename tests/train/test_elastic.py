"""Resuming on other hardware, and branching."""

import json
import shlex
import shutil

import pytest
import torch
from support import assert_identical_runs, checkpoints, metrics, refused, rows_of, signal_at, small, train

from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.format import MOMENTS, WEIGHTS


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 2e-3), ("fp16", 2e-3)])
def test_two_ranks_then_three_then_one(tmp_path, corpus, precision, tolerance):
    changes = f"train.precision={precision} model.arch=preln"
    if precision == "fp16":
        (tmp_path / "ds.json").write_text(json.dumps({"fp16": {"initial_scale_power": 8, "loss_scale_window": 5}}))
        changes += f" train.deepspeed_config={tmp_path / 'ds.json'}"
    whole, moved = tmp_path / "whole", tmp_path / "moved"
    train(small(corpus, whole, changes), 2)

    train(small(corpus, moved, changes), 2, [signal_at(4)])
    train(small(corpus, moved, changes + " train.micro_batch=1"), 3, [signal_at(8, rank=1)])
    train(small(corpus, moved, changes + " train.gradient_checkpointing=true"), 1)

    assert [found.record().ranks for found in checkpoints(moved).values()] == [2, 3, 1]
    assert metrics(moved) == pytest.approx(metrics(whole), abs=tolerance)
    for field in ("tokens", "lr", "loss_scale"):
        assert metrics(moved, field) == metrics(whole, field)
    assert len(set(metrics(moved, "loss_scale").values())) == (3 if precision == "fp16" else 1)
    assert metrics(moved, "skipped_steps")[12] == 0
    ends = [checkpoints(run)[12] for run in (moved, whole)]
    assert ends[0].record().progress.next_row == 12 * 7
    if precision == "fp32":
        for part in (WEIGHTS, *MOMENTS):
            torch.testing.assert_close(ends[0].tensors(part), ends[1].tensors(part), atol=1e-5, rtol=1e-3)


def test_from_bf16_to_fp16_and_back_without_a_jump(tmp_path, corpus, reference):
    train(small(corpus, tmp_path, "train.precision=bf16"), 2, [signal_at(4)])
    train(small(corpus, tmp_path, "train.precision=fp16"), 1, [signal_at(8)])
    train(small(corpus, tmp_path, "train.precision=bf16"), 2)
    assert [found.record().precision for found in checkpoints(tmp_path).values()] == ["bf16", "fp16", "bf16"]
    assert metrics(tmp_path) == pytest.approx(metrics(reference), abs=5e-3)


def test_a_branch_with_no_change_repeats_its_source_and_outlives_it(tmp_path, corpus, reference):
    source = shutil.copytree(reference, tmp_path / "source")
    settings = small(corpus, tmp_path / "branch", f"run.from={source}@6")
    assert "Branched from" in train(settings, faults=[signal_at(8)])
    shutil.rmtree(source)
    train(settings)
    assert metrics(settings.run.dir, "eval_loss").keys() == {6, 8, 12}
    assert metrics(settings.run.dir) == {step: loss for step, loss in metrics(reference).items() if step > 6}


def test_the_refusal_prints_a_branch_command_that_works(tmp_path, corpus):
    source = tmp_path / "my run"
    stopped = small(corpus, "x").model_copy(update={"run": small(corpus, "x").run.model_copy(update={"dir": source})})
    train(stopped, faults=[signal_at(5)])
    changes = ["optimizer.lr=0.001", "train.steps=8", "schedule.kind=cosine", "train.global_batch=3"]
    command = shlex.split(refused(load_settings(str(source / "config.yaml"), changes)).splitlines()[-1])
    assert command[:2] == ["bertforge", "pretrain"]

    branch = load_settings(command[2], command[3:])
    train(branch)
    assert branch.run.dir == tmp_path / "my run-2" and list(metrics(branch.run.dir)) == [6, 7, 8]
    assert max(metrics(branch.run.dir, "lr").values()) < 0.001
    assert checkpoints(branch.run.dir)[8].record().progress.next_row == 5 * 7 + 3 * 3
    assert list(checkpoints(source)) == [5]


def test_a_branch_at_another_length_or_on_another_corpus(tmp_path, corpus, other_corpus, reference):
    train(small(corpus, tmp_path / "long", f"run.from={reference} train.steps=13 data.seq_len=62"))
    output = train(small(other_corpus, tmp_path / "other", f"run.from={reference} train.steps=13"))
    assert f" {7 / rows_of(other_corpus, 32).per_epoch:.2f} epochs" in output  # the branch runs one step on this corpus
    legs = [[leg[:2] for leg in checkpoints(tmp_path / name)[13].record().legs] for name in ("long", "other")]
    assert legs == [[(32, 0), (62, 12 * 7)], [(32, 0)]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [("@6 model.layers=3", "model.layers=2"), ("@7", "[3, 6, 9, 12]"), ("", "train.steps must be above")],
)
def test_impossible_branches(tmp_path, corpus, reference, changes, message):
    assert message in refused(small(corpus, tmp_path, f"run.from={reference}{changes}"))


def test_a_branch_needs_its_own_directory(corpus, reference):
    assert "run.dir of its own" in refused(small(corpus, reference, f"run.from={reference}@6"))


def test_milestones_are_kept_and_exported(tmp_path, corpus, reference, cli):
    run = tmp_path / "run"
    train(small(corpus, run, "checkpoint.every=1 checkpoint.keep=1 checkpoint.keep_every=3"), faults=[signal_at(7)])
    train(small(corpus, run, "checkpoint.every=1 checkpoint.keep=1"))
    assert list(checkpoints(run)) == [3, 6, 12]
    assert_identical_runs(reference, run)
    assert "Wrote step 3" in cli("export", run, "--step", 3, "--out", tmp_path / "early")[1]
    assert "| 3 of 12 |" in (tmp_path / "early/README.md").read_text()
    assert "[3, 6, 12]" in cli("export", run, "--step", 4, "--out", tmp_path / "none")[1]
