"""Whole runs on a GPU, through NCCL and DeepSpeed. `make gpu-check` runs them."""

import json
from functools import partial

import pytest
import torch
from support import checkpoints, metrics, on_ranks, refused, signal_at, small, train
from task_support import json_lines, save_encoder, task_rows, tune, write_rows
from test_self_check import LONG, inject_wrong_window

from bertforge.common import devices
from bertforge.data.stream.batch import Batch
from bertforge.recipes.loader import load_settings
from bertforge.train.build import new_engine, new_model
from bertforge.train.checkpoint.format import WEIGHTS
from bertforge.train.estimates import footprint
from bertforge.train.self_test import engine_error

pytestmark = pytest.mark.gpu

SHAPE = "model.hidden=128 model.heads=2 model.intermediate=128 train.global_batch=8 "


def be_a_v100(ranks):
    """Make the device report a V100's precisions, and allow only a V100's attention kernels."""
    from bertforge.train.runtime import hardware

    offer = devices.gpu_precisions((7, 0))
    devices.gpu_precisions = lambda capability: offer
    hardware.supports_flash = lambda *_: False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_math_sdp(False)


def limit_memory(size, ranks):
    torch.cuda.set_per_process_memory_fraction(min(1.0, size / torch.cuda.mem_get_info()[1]))


def check_gradients(settings, ranks):
    for precision, tolerance in {"fp32": 1e-4, "fp16": 1e-2}.items():
        assert engine_error(settings, precision, ranks) < tolerance


def test_zero2_gives_the_gradient_of_plain_pytorch_on_a_cpu(tmp_path, corpus):
    outcome = on_ranks(partial(check_gradients, small(corpus, tmp_path, "model.arch=bert")), torch.cuda.device_count())
    assert outcome.status == 0, outcome.output


def test_the_default_path_resumes_where_it_stopped(tmp_path, corpus):
    changes = SHAPE + "train.precision=auto data.workers=1 data.final_mask_rate=0.2"
    output = train(small(corpus, tmp_path / "whole", changes))
    assert "Rehearsing" in output and "fall back" not in output
    train(small(corpus, tmp_path / "resumed", changes), faults=[signal_at(6)])
    assert "resuming after step 6" in train(small(corpus, tmp_path / "resumed", changes))
    for field in ("loss", "eval_loss", "tokens", "lr"):
        assert metrics(tmp_path / "resumed", field) == pytest.approx(metrics(tmp_path / "whole", field), abs=2e-3)
    weights = [checkpoints(tmp_path / run)[12].tensors(WEIGHTS) for run in ("resumed", "whole")]
    assert all((weights[0][name] - whole).norm() < 0.02 * whole.norm() for name, whole in weights[1].items())


def test_v100_settings_train_as_fp32_does(tmp_path, corpus):
    train(small(corpus, tmp_path / "fp32", SHAPE + "train.compile=false"))
    output = train(small(corpus, tmp_path / "v100", SHAPE + "train.precision=auto"), faults=[be_a_v100])
    assert "fp16" in output and "Kernels   SDPA, compiled" in output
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
        engine = new_engine(new_model(settings, 30_522), settings, "fp16", ranks, rows)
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


def test_the_self_check_catches_a_wrong_window_in_the_real_kernel(tmp_path, corpus):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("FlashAttention needs an A100 or newer")
    settings = small(corpus, tmp_path, f"{SHAPE} {LONG} train.precision=auto train.compile=false")
    output = train(settings, faults=[partial(inject_wrong_window, 32, 0)])
    assert "self-check failed" in output and "Kernels   SDPA" in output


def test_a_short_pretraining_on_real_text_learns(tmp_path, corpus):
    changes = [f"data.corpus={corpus.path}", f"run.dir={tmp_path}", "train.steps=600", "train.global_batch=32"]
    assert "fall back" not in train(load_settings("tiny", [*changes, "eval.every=100", "train.profile=true"]))
    trace = json.loads((tmp_path / "profile/step-00000004.json").read_text())
    assert any(event.get("cat") == "kernel" for event in trace["traceEvents"])
    losses = metrics(tmp_path, "eval_loss")
    assert losses[600] < losses[100] - 0.5 and losses[600] < corpus.manifest.unigram_entropy - 0.5


def as_two_nodes(ranks):
    from bertforge.train.engine import collectives

    collectives.ranks_per_node = lambda hosts: len(hosts) // 2


@pytest.mark.parametrize("levels", [1, 2])
def test_all_gpus_together_train_as_one_does(tmp_path, corpus, levels):
    gpus = torch.cuda.device_count() // levels * levels
    if gpus < 2 * levels:
        pytest.skip(f"this needs {2 * levels} GPUs")
    faults = [as_two_nodes] if levels == 2 else []
    changes = f"{SHAPE} train.global_batch={4 * gpus + 1} train.precision=auto checkpoint.every=4"
    train(small(corpus, tmp_path / "one", changes))
    assert "fall back" not in train(small(corpus, tmp_path / "all", changes), gpus, faults)
    for field in ("loss", "eval_loss"):
        assert metrics(tmp_path / "all", field) == pytest.approx(metrics(tmp_path / "one", field), abs=5e-3)
    assert metrics(tmp_path / "all", "grad_norm") == pytest.approx(metrics(tmp_path / "one", "grad_norm"), rel=0.05)


def test_fine_tuning_learns_a_task(tmp_path, tokenizer, cli):
    rows = task_rows("classification")
    file, encoder = write_rows(tmp_path / "rows.jsonl", rows), save_encoder(tmp_path / "encoder", tokenizer)
    torch.cuda.reset_peak_memory_stats()
    tune(cli, encoder, file, tmp_path / "tuned", "train.precision=auto train.epochs=8 window.length=32")
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    predictions = json_lines(cli("predict", tmp_path / "tuned", file)[1])
    assert sum(found["label"] == row["label"] for found, row in zip(predictions, rows, strict=True)) > 0.9 * len(rows)
