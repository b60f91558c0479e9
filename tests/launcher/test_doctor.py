import re
import shutil
import subprocess
from functools import partial

import pytest
import torch
from support import BIN, flip_a_byte, on_ranks, rows_of, small, small_overrides

from bertforge.common import devices
from bertforge.common.errors import UserError
from bertforge.data.corpus import open_corpus
from bertforge.launcher.checks import Plan, examine
from bertforge.recipes.loader import load_settings
from bertforge.train.build import new_model
from bertforge.train.engine.engine import Engine
from bertforge.train.estimates import footprint
from bertforge.train.estimates.forecast import exchange_wait
from bertforge.train.objectives.cross_entropy import summed_loss
from bertforge.train.runtime import srun


def verdicts(output):
    return {line.split()[1]: line.split()[0] for line in output.splitlines() if line.startswith(("ok", "FAIL", "skip"))}


def test_a_sound_set_up_passes_and_nothing_is_written(tmp_path, corpus):
    command = [BIN / "bertforge", "doctor", "tiny", *small_overrides(corpus, tmp_path / "run", "train.precision=fp16")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    passed = dict.fromkeys(("versions", "gradients", "corpus", "tokenizer", "run", "disk"), "ok")
    assert verdicts(result.stdout) == {**passed, "gpu": "skip"}
    assert "fp16 on 2 x CPU" in result.stdout and not any(tmp_path.iterdir())


def with_a_faulty_engine_and_no_v100_code(plan, ranks):
    from bertforge.launcher import checks as doctor

    accumulate = Engine.accumulate
    Engine.accumulate = lambda engine, batch, step: accumulate(engine, next(batch.split(2)), step)
    doctor.built_architectures = lambda: ["sm_80"]
    examine(plan, ranks)


def test_each_problem_is_named(tmp_path, corpus):
    damaged = open_corpus(shutil.copytree(corpus.path, tmp_path / "corpus"))
    flip_a_byte(damaged.path / "train-00000.arrow")
    changes = f"data.corpus={damaged.path} run.dir={tmp_path}/run train.micro_batch=512 checkpoint.keep_every=1"
    plan = Plan(load_settings("large", [*changes.split(), "train.steps=70000"]), "v100", None, corpus_required=True)
    status, output = on_ranks(partial(with_a_faulty_engine_and_no_v100_code, plan), 2)
    failed = dict.fromkeys(("gradients", "corpus", "disk", "gpu", "memory"), "FAIL")
    assert status == 1 and verdicts(output) == {"versions": "ok", **failed}
    assert "make setup CUDA=12" in output and "train.micro_batch" in output


def test_a_shortened_budget_is_announced_before_queueing(tmp_path, corpus):
    settings = load_settings("tiny", [f"data.corpus={corpus.path}", f"run.dir={tmp_path}", "train.global_batch=64"])
    status, output = on_ranks(partial(examine, Plan(settings, None, None, True)), 1)
    assert status == 0 and f"shortened to {settings.train.steps} steps, for 100 epochs" in output


def test_changed_settings_are_found_before_queueing(corpus, reference):
    status, output = on_ranks(partial(examine, Plan(small(corpus, reference, "run.seed=1"), None, None, True)), 1)
    assert status == 1 and verdicts(output)["run"] == "FAIL" and "run.seed: 0 -> 1" in output


@pytest.mark.parametrize("arch", ["bert", "preln", "modern", "modern data.seq_len=512 model.max_positions=512"])
def test_the_activation_estimate_against_what_autograd_keeps(tmp_path, corpus, arch):
    settings = small(corpus, tmp_path, f"model.arch={arch} model.layers=6 model.hidden=128 model.intermediate=384")
    model, batch = new_model(settings, 500), rows_of(corpus, settings.data.seq_len).batch(range(8), 0.3)
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss = summed_loss(model(*batch.inputs).tokens, batch.labels)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
    measured = sum(size for address, size in kept.items() if address not in weights)
    assert loss.requires_grad and footprint.activation_bytes(
        settings, 500, "fp32", 8, settings.data.seq_len
    ) == pytest.approx(measured, rel=0.1)


def with_code_for_a100(plan, ranks):
    from bertforge.launcher import checks as doctor

    doctor.built_architectures = lambda: ["sm_80"]
    examine(plan, ranks)


def test_the_predicted_time(tmp_path):
    settings = load_settings("large", [f"data.corpus={tmp_path}/none", f"run.dir={tmp_path}/run", "checkpoint.keep=1"])
    _, output = on_ranks(partial(with_code_for_a100, Plan(settings, "a100", 16, corpus_required=False)), 1)
    ethernet, infiniband, eight_links = map(float, re.findall(r"predicted ([\d.]+) hours", output))
    # By the rule of thumb of 6 operations for each parameter and token. Each node sends the 16-bit parameters once.
    arithmetic, unhidden = 70_000 * 6 * 320e6 * 4_096 * 128 / (16 * 0.45 * 312e12) / 3_600, 70_000 * 0.68 / 2.5 / 3_600
    assert eight_links < infiniband == pytest.approx(arithmetic, rel=0.15)
    assert eight_links + 0.2 * unhidden < ethernet < eight_links + 0.6 * unhidden


def test_the_forecast_overlaps_communication_with_computation():
    with torch.device("meta"):
        model = new_model(load_settings("large", []), 30_522)
    weights, embeddings = model.count_parameters(), 30_522 * 1_024
    assert exchange_wait(model, 0.3, 0, 0, seconds_per_weight=1) == pytest.approx(2 * weights, rel=1e-3)
    # However slow the computation is, the embeddings and the first four layers are needed first and finished last.
    exposed = embeddings + 4 * (4 * 1_024**2 + 3 * 1_024 * 2_816)
    assert exchange_wait(model, 0.3, 1e10, 2e10, seconds_per_weight=1) == pytest.approx(2 * exposed, rel=1e-2)


def with_stale_weights(plan, ranks):
    from bertforge.train.engine.collectives import Collectives

    Collectives.all_gather = lambda collectives, whole: None
    examine(plan, ranks)


def test_the_self_test_covers_the_all_gather_of_updated_weights(tmp_path, corpus):
    plan = Plan(small(corpus, tmp_path, "train.precision=bf16"), None, None, True)
    status, output = on_ranks(partial(with_stale_weights, plan), 2)
    assert status == 1 and len(re.findall("FAIL +gradients", output)) == 2


@pytest.mark.parametrize("recipe", ["base", "large"])
def test_the_recipes_are_estimated_to_fit_one_16_gib_v100(recipe):
    job = load_settings(recipe, []), 30_522, "fp16", 1
    rows = footprint.micro_batch(*job, gpu_bytes=16 * 2**30)
    assert footprint.device_bytes(*job, rows) < 16 * 2**30 < footprint.device_bytes(*job, 4 * rows)


def test_ranks_must_match_the_gpus_of_a_slurm_job(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    srun.require_no_idle_gpus(local_ranks=8, gpus=8)
    with pytest.raises(UserError, match="--ntasks-per-node=8"):
        srun.require_no_idle_gpus(local_ranks=1, gpus=8)
    with pytest.raises(UserError, match="more ranks than the 4 GPUs"):
        devices.claim_device(local_rank=4, gpus=4)
