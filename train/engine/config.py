"""Build the DeepSpeed configuration from the settings, and refuse a user's file that contradicts them."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import UserError
from ...common.gpus import Precision
from ..settings import TrainSettings

_FORBIDDEN_ENTRIES = {
    "optimizer": "set optimizer.* instead",
    "scheduler": "set schedule.* instead",
    "bfloat16": 'name it "bf16"',
    "amp": "set train.precision instead",
    "torch_autocast": "set train.precision instead",
    "activation_checkpointing": "set train.gradient_checkpointing instead",
    "managed_gradient_accumulation": "bertforge decides where a step ends",
}
# Only these entries, and those that must match the settings, reach DeepSpeed. bertforge does its own communication.
_FORWARDED_ENTRIES = (
    "communication_data_type",
    "fp16.loss_scale",
    "fp16.initial_scale_power",
    "fp16.loss_scale_window",
    "fp16.hysteresis",
    "fp16.consecutive_hysteresis",
    "fp16.min_loss_scale",
)


class Config(NamedTuple):
    values: dict[str, Any]  # for DeepSpeed
    remark: str | None  # names the entries of the user's file that have no effect


def deepspeed_config(train: TrainSettings, clip: float, precision: Precision, ranks: int, micro_batch: int) -> Config:
    path = train.deepspeed_config
    config = (
        _read(path) if path else json.loads((files("bertforge.ds_configs") / f"zero2_{precision}.json").read_text())
    )
    for name, advice in _FORBIDDEN_ENTRIES.items():
        if name in config:
            raise UserError(f'{path} has a "{name}" entry. Remove it: {advice}.')
    micro_batches = -(-train.global_batch // (micro_batch * ranks))
    precision_source = f"train.precision ({precision} on this hardware)"
    required = {
        "train_batch_size": (train.global_batch, "train.global_batch"),
        "train_micro_batch_size_per_gpu": (micro_batch, "train.micro_batch"),
        "gradient_accumulation_steps": (micro_batches, "train.global_batch and train.micro_batch"),
        "gradient_clipping": (clip, "optimizer.clip"),
        "bf16.enabled": (precision == "bf16", precision_source),
        "fp16.enabled": (precision == "fp16", precision_source),
        "bf16.check_grad_overflow": (True, "bertforge, which never applies a non-finite gradient"),
        "data_types.grad_accum_dtype": ("fp32", "bertforge, as 16-bit sums lose gradient"),
        "zero_optimization.stage": (2, "bertforge, which runs ZeRO-2"),
    }
    for name, (value, source) in required.items():
        block, key = _locate(config, name, path)
        if block.setdefault(key, value) != value:
            raise UserError(
                f"{path} has {name} = {json.dumps(block[key])}, against {json.dumps(value)} from {source}. "
                "Remove it from the file, or make the two agree."
            )
    if (config["zero_optimization"].get("offload_optimizer") or {}).get("device", "none") != "none":
        raise UserError(f"{path} offloads the optimizer, which bertforge does not support. Remove offload_optimizer.")
    values: dict[str, Any] = {}
    ignored = []
    for name, value in _entries(config):
        if name in required or name in _FORWARDED_ENTRIES:
            block, key = _locate(values, name, path)
            block[key] = value
        else:
            ignored.append(name)
    values["zero_optimization"]["parameter_alignment"] = True  # compiled kernels copy a weight that is not aligned
    values["timers"] = {"throughput": {"enabled": False}}  # the timer would wait for the GPU
    # Engine.accumulate does the gradient accumulation. With a value above 1, DeepSpeed would silently skip updates.
    values |= {"gradient_accumulation_steps": 1, "train_batch_size": micro_batch * ranks}
    remark = f"These entries of {path} have no effect, and can be removed: {', '.join(ignored)}."
    return Config(values, remark if ignored else None)


def _entries(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield name, value


def _read(path: Path) -> dict[str, Any]:
    try:
        # "auto", as in files written for the transformers Trainer, leaves the value to us.
        config = json.loads(
            path.read_bytes(), object_hook=lambda block: {key: value for key, value in block.items() if value != "auto"}
        )
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the DeepSpeed configuration {path}: {error}") from error
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold one JSON object. Start from a file in ds_configs/.")
    return config


def _locate(config: dict[str, Any], name: str, path: Path | None) -> tuple[dict[str, Any], str]:
    section, _, key = name.rpartition(".")
    block = config.setdefault(section, {}) if section else config
    if not isinstance(block, dict):
        raise UserError(f'"{section}" in {path} must be a JSON object. Start from a file in ds_configs/.')
    return block, key
