"""Fill a DeepSpeed configuration in from the settings, refusing a file that contradicts them."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..data.errors import UserError
from .settings import Precision, Settings

_NOT_FROM_THE_FILE = {
    "optimizer": "set optimizer.* instead",
    "scheduler": "set schedule.* instead",
    "bfloat16": 'name it "bf16"',
    "amp": "set train.precision instead",
    "torch_autocast": "set train.precision instead",
    "activation_checkpointing": "set train.gradient_checkpointing instead",
    "managed_gradient_accumulation": "bertforge decides where a step ends",
}


def deepspeed_config(settings: Settings, precision: Precision, ranks: int, micro_batch: int) -> dict[str, Any]:
    path, train = settings.train.deepspeed_config, settings.train
    config = (
        _read(path) if path else json.loads((files("bertforge.ds_configs") / f"zero2_{precision}.json").read_text())
    )
    for name, advice in _NOT_FROM_THE_FILE.items():
        if name in config:
            raise UserError(f'{path} has a "{name}" entry. Remove it: {advice}.')
    micro_batches = -(-train.global_batch // (micro_batch * ranks))
    precision_source = f"train.precision ({precision} on this hardware)"
    facts = {
        "train_batch_size": (train.global_batch, "train.global_batch"),
        "train_micro_batch_size_per_gpu": (micro_batch, "train.micro_batch"),
        "gradient_accumulation_steps": (micro_batches, "train.global_batch and train.micro_batch"),
        "gradient_clipping": (settings.optimizer.clip, "optimizer.clip"),
        "bf16.enabled": (precision == "bf16", precision_source),
        "fp16.enabled": (precision == "fp16", precision_source),
        "bf16.check_grad_overflow": (True, "bertforge, which never applies a non-finite gradient"),
        "data_types.grad_accum_dtype": ("fp32", "bertforge, as 16-bit sums lose gradient"),
        "zero_optimization.stage": (2, "bertforge, which runs ZeRO-2"),
    }
    for name, (value, source) in facts.items():
        block, key = _locate(config, name, path)
        if block.setdefault(key, value) != value:
            raise UserError(
                f"{path} has {name} = {json.dumps(block[key])}, against {json.dumps(value)} from {source}. "
                "Remove it from the file, or make the two agree."
            )
    if (config["zero_optimization"].get("offload_optimizer") or {}).get("device", "none") != "none":
        raise UserError(f"{path} offloads the optimizer, which bertforge does not support. Remove offload_optimizer.")
    config.setdefault("timers", {"throughput": {"enabled": False}})  # it waits for the GPU before each micro-batch
    # Engine.accumulate ends each step itself. Above 1, DeepSpeed would silently make no update.
    return {**config, "gradient_accumulation_steps": 1, "train_batch_size": micro_batch * ranks}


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
