"""Whole runs on a GPU, through NCCL and DeepSpeed. `make gpu-check` runs them."""

import json
from functools import partial

import pytest
import torch
from support import checkpoints, metrics, on_ranks, refused, signal_at, small, train

from bertforge.data.batch import Batch
from bertforge.launcher.recipe import load_settings
from bertforge.train import footprint
from bertforge.train.checkpoint import WEIGHTS
from bertforge.train.engine.engine import Engine, new_model
from bertforge.train.self_test import gradient_error

pytestmark = pytest.mark.gpu

SHAPE = "model.hidden=128 model.heads=2 model.intermediate=128 train.global_batch=8 "


def be_a_v100(ranks):
    """What bertforge asks about the device, and the attention kernels, are those of a V100."""
    from bertforge.train import hardware

    offer = hardware.gpu_precisions((7, 0))
    hardware.gpu_precisions = lambda capability: offer
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_math_sdp(False)


def limit_memory(size, ranks):
    torch.cuda.set_per_process_memory_fraction(min(1.0, size / torch.cuda.mem_get_info()[1]))


def check_gradients(settings, ranks):
    for precision, tolerance in {"fp32": 1e-4, "fp16": 1e-2}.items():
        assert gradient_error(settings, precision, ranks) < tolerance


def test_zero2_gives_the_gradient_of_plain_pytorch_on_a_cpu(tmp_path, corpus):
    outcome = on_ranks(partial(check_gradients, small(corpus, tmp_path, "model.arch=bert")), 1)
    assert outcome.status == 0, outcome.output


def test_the_default_path_resumes_where_it_stopped(tmp_path, corpus):
    changes = SHAPE + "train.precision=auto data.workers=1 data.final_mask_rate=0.2"
    output = train(small(corpus, tmp_path / "whole", changes))
    assert "Compiling" in output and "cannot run" not in output
    train(small(corpus, tmp_path / "resumed", changes), faults=[signal_at(6)])
    assert "resuming after step 6" in train(small(corpus, tmp_path / "resumed", changes))
    for field in ("loss", "eval_loss", "tokens", "lr"):
        assert metrics(tmp_path / "resumed", field) == pytest.approx(metrics(tmp_path / "whole", field), abs=2e-3)
    weights = [checkpoints(tmp_path / run)[12].tensors(WEIGHTS) for run in ("resumed", "whole")]
    assert all((weights[0][name] - whole).norm() < 0.02 * whole.norm() for name, whole in weights[1].items())


def test_v100_settings_train_as_fp32_does(tmp_path, corpus):
    train(small(corpus, tmp_path / "fp32", SHAPE + "train.compile=false"))
    output = train(small(corpus, tmp_path / "v100", SHAPE + "train.precision=auto"), faults=[be_a_v100])
    assert "fp16" in output and "cannot run" not in output
    assert metrics(tmp_path / "v100") == pytest.approx(metrics(tmp_path / "fp32"), abs=5e-3)


def test_the_fp16_scale_comes_down_from_overflows_across_a_resume(tmp_path, corpus):
    (tmp_path / "ds.json").write_text(json.dumps({"fp16": {"initial_scale_power": 26, "hysteresis": 1}}))
    changes = f"train.precision=fp16 train.steps=30 train.compile=false train.deepspeed_config={tmp_path / 'ds.json'}"
    settings = small(corpus, tmp_path / "run", SHAPE + changes)
    train(settings, faults=[signal_at(3)])
    train(settings)
    scales, losses = metrics(tmp_path / "run", "loss_scale"), metrics(tmp_path / "run")
    assert [scales[step] for step in range(1, 6)] == [2.0**power for power in range(26, 21, -1)]
    assert metrics(tmp_path / "run", "skipped_steps")[30] < 15 and losses[30] < losses[1] - 0.3


def two_steps_within(memory, settings, ranks):
    be_a_v100(ranks)
    limit_memory(memory - 2**30, ranks)  # the CUDA context and NCCL take the rest
    rows = footprint.micro_batch(settings, 30_522, "fp16", 1, memory)
    with ranks.device:
        engine = Engine(new_model(settings, 30_522), settings, "fp16", ranks, rows)
    ids = torch.randint(30_522, (2 * rows, 128))
    for step in (1, 2):
        engine.accumulate(Batch.of_whole_rows(ids, ids[:, :38]), step)
        engine.update(step)
    estimate = footprint.device_bytes(settings, 30_522, "fp16", 1, rows)
    print(f"{rows} rows: estimated {estimate:.3g} bytes, and used {torch.cuda.max_memory_allocated():.3g}")
    assert 0.6 * estimate < torch.cuda.max_memory_allocated() < estimate


def test_the_automatic_micro_batch_fits_a_small_gpu_uncompiled():
    outcome = on_ranks(partial(two_steps_within, 10 * 2**30, load_settings("base", ["train.compile=false"])), 1)
    print(outcome.output)
    assert outcome.status == 0, outcome.output


def test_running_out_of_memory_names_the_settings_to_change(tmp_path, corpus):
    settings = small(corpus, tmp_path, SHAPE + "train.global_batch=20000 train.micro_batch=20000 train.compile=false")
    output = refused(settings, faults=[partial(limit_memory, 2**30)])
    assert "out of memory" in output and "train.micro_batch" in output
