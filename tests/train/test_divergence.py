"""Non-finite gradients, loss spikes, and ranks that die or hang."""

import ctypes
import json
import math
import shlex
import shutil
import signal
import time
from functools import partial

import pytest
from support import attempt, checkpoints, during_step, metrics, refused, signal_at, small, train

from bertforge.data.stream.rows import Rows
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.progress import Progress, Rollback, rows_of_step
from bertforge.train.divergence import Detector
from bertforge.train.engine.engine import Engine, Update

CHANGES = "checkpoint.every=3 divergence.patience=3"


def poison_rows(poisoned, factor, rank, ranks):
    """A fault: the logits are multiplied by `factor` while `rank` works on any of the rows `poisoned`."""
    from bertforge.model.heads import PretrainingModel

    make, accumulate, forward, current = Rows.batch, Engine.accumulate, PretrainingModel.forward, set()
    numbers_of = {}

    def batch(rows, numbers, *mask_rate):
        made = make(rows, numbers, *mask_rate)
        numbers_of[made.input_ids.numpy().tobytes()] = numbers
        return made

    def noting_the_rows(engine, batch, step):
        current.clear()
        current.update(numbers_of[batch.input_ids.numpy().tobytes()])
        return accumulate(engine, batch, step)

    def faulty(model, *inputs):
        hit = model.training and ranks.rank == rank and not current.isdisjoint(poisoned)
        logits = forward(model, *inputs)
        return logits._replace(tokens=logits.tokens[..., : model.vocab_size] * (factor if hit else 1))

    Rows.batch, Engine.accumulate, PretrainingModel.forward = batch, noting_the_rows, faulty


def bad_steps(first, last, factor=math.nan, rank=0):
    return partial(poison_rows, range((first - 1) * 7, last * 7), factor, rank)


def rollbacks(run):
    return [(entry["from_step"], entry["to_step"]) for entry in json.loads((run / "rollbacks.json").read_text())]


def test_a_transient_fault_is_skipped_and_reported(tmp_path, corpus):
    output = train(small(corpus, tmp_path, CHANGES), faults=[bad_steps(5, 6)])
    assert "step 5: skipped (non-finite gradient)" in output and "Rolling back" not in output
    assert metrics(tmp_path, "skipped_steps")[12] == 2 and metrics(tmp_path)[5] is None and metrics(tmp_path)[7] < 7
    assert list(checkpoints(tmp_path)) == [3, 9, 12]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_persistent_fault_rolls_back_past_its_rows_and_a_resume_repeats_that(tmp_path, corpus, precision):
    changes, run = f"{CHANGES} checkpoint.keep=9 train.precision={precision}", tmp_path / "run"
    output = train(small(corpus, run, changes), 2, [bad_steps(8, 10, rank=1)])
    assert "Steps 8 to 10 had non-finite gradients" in output and "Rolling back to step 6" in output
    assert "1 of 2 ranks" in output and "rank 1 on" in output and "rows 66 to 69" in output
    assert rollbacks(run) == [(10, 6)] and None not in metrics(run).values() and len(metrics(run)) == 12
    assert checkpoints(run)[12].record().progress.next_row == (10 + 6) * 7

    again = shutil.copytree(run, tmp_path / "again")
    for step in (6, 9, 12):
        shutil.rmtree(checkpoints(again)[step].path)
    assert "resuming after step 3" in train(small(corpus, again, changes), 2)
    assert metrics(again) == metrics(run)


def test_before_any_checkpoint_the_run_rolls_back_to_the_initial_weights(tmp_path, corpus):
    settings = small(corpus, tmp_path, "divergence.patience=3")
    train(settings, faults=[bad_steps(2, 4), signal_at(3)])  # saves in the middle of the bad steps
    train(settings, faults=[bad_steps(2, 4)])
    assert rollbacks(tmp_path) == [(4, 0)] and None not in metrics(tmp_path).values()
    assert (tmp_path / "checkpoints/diverged-1-step-00000003").is_dir()


def test_rollbacks_are_bounded_and_end_in_a_diagnosis(tmp_path, corpus):
    message = refused(small(corpus, tmp_path, f"{CHANGES} divergence.rollbacks=2"), 2, [bad_steps(8, 99, rank=1)])
    diagnosis = message[message.index("Error") :]
    assert "2 of divergence.rollbacks=2" in diagnosis and "rank 1 on" in diagnosis and "rank 0" not in diagnosis
    assert "[CLS]" in diagnosis and f"run.from={tmp_path}@3" in diagnosis
    assert rollbacks(tmp_path) == [(10, 6), (9, 3)] and not (tmp_path / "export").exists()


def ruin_the_weights_once(step, ranks):
    update, done = Engine.update, []

    def faulty(engine, now, **values):
        result = update(engine, now, **values)
        if now == step and not done:
            done.append(now)
            vectors = engine.zero.partitions[0]
            vectors.master.data.fill_(math.inf)
            vectors.weights.fill_(math.inf)
        return result

    Engine.update = faulty


def test_a_checkpoint_with_faulty_weights_is_skipped_for_the_one_before(tmp_path, corpus, reference):
    train(small(corpus, tmp_path, CHANGES), faults=[partial(ruin_the_weights_once, 6)])
    assert rollbacks(tmp_path) == [(9, 6), (9, 3)]
    assert metrics(tmp_path, "eval_loss")[12] == pytest.approx(metrics(reference, "eval_loss")[12], abs=0.1)


def test_later_rollbacks_override_those_they_undid():
    history = [
        Rollback(from_step=0, to_step=to, next_row=row, diagnosis="") for to, row in [(6, 100), (3, 200), (8, 300)]
    ]
    schedules, resumed = load_settings("tiny", ["train.global_batch=1"]).schedules, Progress(step=6, next_row=203)
    assert [rows_of_step(step, schedules, Progress(), history).start for step in (3, 4, 7, 9)] == [2, 200, 203, 300]
    assert [rows_of_step(step, schedules, resumed, history).start for step in (7, 9)] == [203, 300]


def hang_here():
    time.sleep(600)


def test_a_hung_rank_ends_the_job_with_every_stack(tmp_path, corpus):
    status, output = attempt(small(corpus, tmp_path, "train.stall_minutes=0.1"), 2, [during_step(2, hang_here, rank=1)])
    assert status == 1 and "rank 0 on" in output and "in hang_here" in output.split("rank 1 on")[1]


def test_a_rank_that_crashes_ends_the_job_with_its_stack(tmp_path, corpus):
    status, output = attempt(small(corpus, tmp_path), 2, [during_step(2, partial(ctypes.string_at, 0), rank=1)])
    assert status in (1, -signal.SIGSEGV) and "Segmentation fault" in output and "in train" in output


def test_a_save_among_bad_steps_does_not_push_the_last_healthy_checkpoint_out(tmp_path, corpus):
    train(small(corpus, tmp_path, "checkpoint.every=3 checkpoint.keep=1"), faults=[bad_steps(8, 10), signal_at(9)])
    assert list(checkpoints(tmp_path)) == [6, 9]


@pytest.mark.parametrize(
    ("changes", "rolls_back"),
    [("", True), ("divergence.rise=0", False), ("divergence.rise=0 divergence.spike=1", True)],
)
def test_a_sustained_rise_rolls_back_by_default(tmp_path, corpus, changes, rolls_back):
    output = train(small(corpus, tmp_path, f"{CHANGES} {changes}"), faults=[bad_steps(8, 10, 100)])
    assert ("a loss spike" in output) == rolls_back == (max(metrics(tmp_path).values()) < 7)


def test_a_finite_blow_up_keeps_the_good_model_and_prints_a_branch_that_works(tmp_path, corpus):
    run, changes = tmp_path / "run", "train.steps=40 checkpoint.every=2 checkpoint.keep=1 phase2.share=0.5 phase2.lr=3"
    message = refused(small(corpus, run, changes))
    assert message.count("Rolling back") == 3 and "Finished" not in message and not (run / "export").exists()
    command = shlex.split(message.splitlines()[-1])
    assert command[:2] == ["bertforge", "pretrain"] and "phase2.lr=0.002" in command

    branch = load_settings(command[2], command[3:])
    assert "Rolling back" not in train(branch)
    assert metrics(branch.run.dir, "eval_loss")[40] < metrics(run, "eval_loss")[16]


BLOW_UP = "train.steps=40 schedule.warmup=0 phase2.lr=3 eval.rows=0 checkpoint.keep=1"


@pytest.mark.parametrize("rollbacks", [0, 3])
def test_a_checkpoint_saved_right_after_the_fatal_update_is_not_taken_for_healthy(tmp_path, corpus, rollbacks):
    changes = f"{BLOW_UP} phase2.share=0.5 checkpoint.every=7 divergence.rollbacks={rollbacks}"
    assert f"run.from={tmp_path}@20 " in refused(small(corpus, tmp_path, changes)) and 20 in checkpoints(tmp_path)


@pytest.mark.parametrize("phases", ["phase2.share=0.05", "phase2.share=0.05 phase3.share=0.5 phase3.seq_len=64"])
def test_a_blow_up_in_the_last_two_steps_of_a_phase(tmp_path, corpus, phases):
    assert "The run diverged" in refused(small(corpus, tmp_path, f"{BLOW_UP} {phases}"))
    assert not (tmp_path / "export").exists()


def steps_found_bad(losses, changes="", tokens=500_000):
    settings = load_settings("base", [f"train.steps={len(losses)}", "phase2.share=0", *changes.split()])
    detector, progress, found = Detector(settings.divergence, settings.schedules, 30_522, False), Progress(), []
    for loss in losses:
        progress = detector.next_progress(progress, loss, Update(1e-3, 1, 1, False, False), tokens, 0)
        found += [(progress.step, detector.has_diverged(progress, loss))] if progress.bad_steps else []
    return found


def test_a_slow_rise_is_measured_from_the_lowest_loss():
    found = steps_found_bad([2 + step / 500 for step in range(500)])
    assert 375 < found[0][0] < 425 and [diverged for _, diverged in found[:10]] == [False] * 9 + [True]


def test_a_rise_at_the_end_of_a_phase_does_not_become_the_next_baseline():
    assert steps_found_bad([2, 2, 9, 9, 9] + [9] * 5, "phase2.share=0.5") == [(3, False), (4, False), (5, True)]


@pytest.mark.parametrize(
    ("losses", "changes", "tokens"),
    [
        ([2] * 50 + [6] * 50, "phase2.share=0.5 divergence.spike=1", 500_000),
        ([2] * 50 + [3] * 50, "phase2.share=0.5 data.seq_len=128 phase2.lr=1e-3", 500_000),
        ([1.5 + step / 40 for step in range(100)], "data.mask_rate=0.1 data.final_mask_rate=0.6", 500_000),
        ([1] + [4] * 99, "train.global_batch=1 data.seq_len=32", 32),
    ],
    ids=["a new length", "a new learning rate", "a rising mask rate", "a lucky first batch of one row"],
)
def test_a_rise_with_a_harmless_cause(losses, changes, tokens):
    assert not steps_found_bad(losses, changes, tokens)
    assert steps_found_bad([*losses[:-1], 20], changes, tokens) == [(100, False)]


def test_a_lucky_first_batch_does_not_stay_the_baseline():
    assert not steps_found_bad([1, *[2.5] * 30, 5, 5, 5], "train.global_batch=2 data.seq_len=32", 64)
