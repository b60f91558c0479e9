"""The rehearsal before the first step: correct kernels pass, and all ranks fall back from faulty ones."""

import re
from functools import partial

import flash_on_cpu
import pytest
import torch
from support import assert_identical_runs, metrics, refused, signal_at, small, train

from bertforge.model import flash
from bertforge.model.encoder import Embeddings
from bertforge.recipes.loader import load_settings
from bertforge.train.engine.shapes import Shape, phase_shapes

LONG = "model.max_positions=160 data.seq_len=160 train.steps=3 train.global_batch=8 "


def as_on_an_a100(ranks):
    from bertforge.train import job

    flash_on_cpu.register()
    job.agree_on_flash = lambda *_: True


def inject_wrong_window(size, rank, ranks):
    def wrong(radius, window=flash._window):
        return window(radius if radius == flash.NO_WINDOW else size)

    if ranks.rank == rank:
        flash._window = wrong


@pytest.mark.parametrize("changes", ["train.precision=fp32", "train.precision=bf16", "train.precision=fp16"])
def test_correct_kernels_pass_and_train_as_the_plain_path_does(tmp_path, corpus, changes):
    output = train(small(corpus, tmp_path / "fast", LONG + changes), 2, [as_on_an_a100])
    assert "Kernels   FlashAttention" in output and "failed" not in output
    train(small(corpus, tmp_path / "plain", LONG + changes), 2)
    for field in ("loss", "eval_loss"):
        assert metrics(tmp_path / "fast", field) == pytest.approx(metrics(tmp_path / "plain", field), abs=2e-3)


@pytest.mark.parametrize(("precision", "size"), [("bf16", 32), ("bf16", 128), ("fp32", 63)])
def test_a_wrong_window_on_one_rank_makes_all_fall_back(tmp_path, corpus, precision, size):
    changes = f"{LONG} model.dropout=0.1 train.precision={precision}"
    output = train(small(corpus, tmp_path / "run", changes), 2, [as_on_an_a100, partial(inject_wrong_window, size, 1)])
    assert re.search(r"self-check failed.*rank 1 on .*the gradient of encoder.layers.1.attention.* is off by", output)
    assert "Kernels   SDPA" in output
    train(small(corpus, tmp_path / "plain", changes), 2)
    assert_identical_runs(tmp_path / "plain", tmp_path / "run")


def crash_in_long_rows(ranks):
    from bertforge.train import job

    def crashing(query, *rest, attend=flash._forward):
        if rest[-3] > 32:
            raise RuntimeError("no kernel image is available")
        return attend(query, *rest)

    flash._forward = crashing
    job.micro_batch = lambda *arguments: 4 if arguments[-1] else 2  # masks take more memory


def test_a_crash_in_a_later_phase_shows_at_the_start_and_the_micro_batch_is_sized_again(tmp_path, corpus):
    settings = small(corpus, tmp_path, "phase2.share=0.2 phase2.seq_len=64")
    start = train(settings, 2, [as_on_an_a100, crash_in_long_rows]).partition("step 1/")[0]
    assert "of 64 tokens, on rank 0 on" in start and "and 1 more: no kernel image is available." in start
    assert "micro-batches of 2 rows\nKernels   SDPA" in start


def run_out_of_memory_in_long_rows(ranks):
    def limit(module, inputs):
        if isinstance(module, Embeddings) and ranks.rank == 1 and inputs[0].shape[1] == 64 and len(inputs[0]) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    torch.nn.modules.module.register_module_forward_pre_hook(limit)


def test_a_later_phase_that_would_not_fit_is_found_before_the_first_step(tmp_path, corpus):
    changes = "phase2.share=0.2 phase2.seq_len=64 train.global_batch=16 "
    faults = [as_on_an_a100, run_out_of_memory_in_long_rows]
    message = refused(small(corpus, tmp_path, changes), 2, faults)
    assert "2 rows of 64 tokens, on rank 1" in message and "Lower train.micro_batch" in message
    assert "step 1" not in message
    output = train(small(corpus, tmp_path, changes + "train.micro_batch=auto"), 2, faults)
    assert "micro-batches of 2 rows\nKernels   FlashAttention" in output


def leave_no_room_for_masks(ranks):
    from bertforge.model import attention

    def make_mask(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    if ranks.rank == 1:
        attention._make_mask = make_mask


def test_a_run_that_fits_only_without_masks_says_that_it_is_not_checked(tmp_path, corpus):
    output = train(small(corpus, tmp_path), 2, [as_on_an_a100, leave_no_room_for_masks, signal_at(2)])
    assert "could not be checked. At 4 rows of 32 tokens, on rank 1" in output and "Kernels   FlashAttention" in output


def overflow_in_the_plain_path(ranks):
    from bertforge.model.attention import Attention

    mix = Attention._mix
    Attention._mix = lambda *inputs: mix(*inputs) * (1 if inputs[-1].dtype == torch.float32 else torch.inf)


def test_an_inaccurate_plain_path_is_not_used_as_the_reference(tmp_path, corpus):
    faults = [as_on_an_a100, overflow_in_the_plain_path, signal_at(2)]
    assert "the plain path itself is far from fp32" in train(small(corpus, tmp_path, "train.precision=bf16"), 1, faults)


def give_nan_with_dropout(ranks):
    attend = flash._forward
    flash._forward = lambda query, *rest: attend(query * (torch.nan if rest[-1] else 1), *rest)


def test_a_kernel_that_fails_only_with_dropout_is_caught(tmp_path, corpus):
    output = train(small(corpus, tmp_path, "model.dropout=0.1"), faults=[as_on_an_a100, give_nan_with_dropout])
    assert "not finite with dropout" in output and metrics(tmp_path, "skipped_steps")[12] == 0


def test_a_changing_mask_rate_and_a_batch_ramp_make_few_shapes():
    def shapes(changes):
        settings = load_settings("large", changes.split())
        return [
            phase_shapes(settings.schedules, phase, ranks=24, micro_batch=128) for phase in settings.schedules.phases
        ]

    assert shapes("") == [[Shape(86, 38)], [Shape(22, 153)]]  # 171 rows in two even parts, and then 43
    first, second = shapes("train.first_batch=256 data.final_mask_rate=0.05")
    assert first == [(86, 38), (86, 29), (86, 19), (43, 38), (22, 38)] and len(second) <= 2
