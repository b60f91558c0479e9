import json
from pathlib import Path

import pytest
from support import ROOT

from bertforge.common.errors import UserError
from bertforge.common.gpus import choose_precision, gpu_precisions, peak_flops
from bertforge.common.nvidia import require_support
from bertforge.common.settings import flatten
from bertforge.recipes.loader import load_settings, setting_names
from bertforge.tasks.settings import FinetuneSettings
from bertforge.train.engine.config import deepspeed_config
from bertforge.train.settings import TrainSettings


def test_overrides_and_the_default_run_directory():
    settings = load_settings(
        "base", ["data.corpus=some/wiki/", "optimizer.lr=1e-3", "train.gradient_checkpointing=true"]
    )
    assert settings.run.dir == Path("runs/base-wiki")
    assert (settings.optimizer.lr, settings.train.gradient_checkpointing) == (0.001, "full")


def test_a_recipe_file_as_people_write_it(tmp_path):
    (tmp_path / "mine.yml").write_bytes("\ufeffoptimizer:\r\n  lr: 3e-4\r\n\r\nlog:\r\ntrain.steps: 1_000\r\n".encode())
    settings = load_settings(str(tmp_path / "mine.yml"), [])
    assert (settings.optimizer.lr, settings.train.steps, settings.run.dir) == (3e-4, 1000, Path("runs/mine-corpus"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  steps: 1\ntrain:\n  micro_batch: 2", "'train' is given twice"),
        ("trian:\n  steps: 1", "Did you mean train.steps"),
        ("train:\n\tsteps: 1", "not valid YAML.*line 2"),
        ("train:\n  steps: [1]", "single value"),
        ("", "holds no settings"),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_recipe_files(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        load_settings(str(tmp_path / "mine.yaml"), [])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("linear", {1: 0.1, 10: 1, 11: 1, 56: 0.5, 100: 1 / 90}),
        ("cosine", {5: 0.5, 11: 1, 41: 0.75, 56: 0.5, 71: 0.25}),
        ("constant_then_decay", {5: 0.5, 11: 1, 81: 1, 91: 0.5, 100: 0.05}),
    ],
)
def test_schedules(kind, expected):
    changes = f"optimizer.lr=1 train.steps=100 schedule.kind={kind} schedule.warmup=0.1 schedule.final=0"
    settings = load_settings("base", changes.split())
    assert {step: settings.schedules.learning_rate(step) for step in expected} == pytest.approx(expected)


def test_precision_by_gpu():
    v100, a100, p100 = gpu_precisions((7, 0)), gpu_precisions((8, 0)), gpu_precisions((6, 0))
    best = [choose_precision("auto", gpus) for gpus in ([a100], [v100], [p100], [a100, v100])]
    assert best == ["bf16", "fp16", "fp32", "fp16"]
    with pytest.raises(UserError, match="takes fp16"):
        choose_precision("bf16", [a100, v100])


def test_a_torch_build_without_code_for_the_gpu_is_refused():
    newer = ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"]
    for capability in ((8, 0), (8, 9), (13, 0)):
        require_support("GPU", capability, newer)
    require_support("V100", (7, 0), ["sm_70", *newer])
    with pytest.raises(UserError, match="make setup CUDA=12"):
        require_support("V100", (7, 0), newer)


def test_the_peak_is_known_only_for_known_gpus():
    assert peak_flops("NVIDIA A100-SXM4-80GB", "bf16") == 312e12
    assert peak_flops("Tesla V100-SXM2-32GB", "fp16") == 125e12
    assert peak_flops("CPU", "bf16") is peak_flops("NVIDIA RTX A1000", "bf16") is None


def filled(tmp_path, config):
    (tmp_path / "ds.json").write_text(json.dumps(config))
    return deepspeed_config(TrainSettings(deepspeed_config=tmp_path / "ds.json"), 1.0, "bf16", 8, 64)


def test_a_deepspeed_config_that_agrees_is_filled_in(tmp_path):
    config, remark = filled(
        tmp_path, {"train_batch_size": 4096, "gradient_clipping": "auto", "fp16": {"hysteresis": 9}}
    )
    assert config["fp16"] == {"hysteresis": 9, "enabled": False} and config["zero_optimization"]["stage"] == 2
    assert config["gradient_clipping"] == 1 and config["bf16"]["enabled"] and remark is None


def test_deepspeed_entries_without_an_effect_are_named_and_not_forwarded(tmp_path):
    given = {"zero_optimization": {"stage": 2, "overlap_comm": True}, "bf16": {"bf16_optimizer_states": True}, "x": 1}
    config, remark = filled(tmp_path, given)
    assert remark.endswith("removed: zero_optimization.overlap_comm, bf16.bf16_optimizer_states, x.")
    assert config == filled(tmp_path, {}).values


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
def test_every_shipped_deepspeed_entry_has_an_effect(precision):
    assert deepspeed_config(TrainSettings(), 1.0, precision, 8, 64).remark is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"train_batch_size": 32}, "32, against 4096 from train.global_batch"),
        ({"gradient_accumulation_steps": 4}, "4, against 8"),
        ({"fp16": {"enabled": True}}, "train.precision"),
        ({"gradient_clipping": 5}, "optimizer.clip"),
        ({"zero_optimization": {"stage": 3}}, "ZeRO-2"),
        ({"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}, "offload"),
        ({"optimizer": {"type": "Lamb"}}, "Remove it"),
        ({"bf16": True}, "must be a JSON object"),
    ],
)
def test_a_deepspeed_config_that_contradicts_is_refused(tmp_path, config, message):
    with pytest.raises(UserError, match=message):
        filled(tmp_path, config)


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs/settings.md").read_text()
    assert [name for name in setting_names() if f"`{name}`" not in manual] == []
    manual = (ROOT / "docs/finetuning.md").read_text()
    assert [name for name in flatten(FinetuneSettings()) if f"`{name}`" not in manual] == []
