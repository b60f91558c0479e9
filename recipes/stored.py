"""On a resume, the values that a run began with win over a shipped recipe or a default that has changed since."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ..common.settings import compare, flatten
from ..train.settings import FREE_ON_RESUME, Provenance, Settings

if TYPE_CHECKING:
    from ..train.checkpoint.format import Record

# Checkpoint format 1 does not say which settings the user gave. So these are the defaults of its day, and where each
# recipe departed from them: any other stored value was the user's. Never change them.
_FORMAT_1 = """
defaults:
  run: {seed: 0, from: null}
  model: {init_from: null, arch: modern, layers: 12, hidden: 768, heads: 12, intermediate: 2048, max_positions: 512,
    dropout: 0.0, extension: keep, rope_base: 160000.0, local_rope_base: 10000.0,
    norm_eps: null, segments: 2, position_offset: 0}
  data: {seq_len: 128, mask_rate: 0.3, final_mask_rate: null, masking: token, pair_task: none}
  train: {steps: 70000, global_batch: 4096, first_batch: null, batch_ramp: 0.1}
  optimizer: {lr: 0.0005, beta1: 0.9, beta2: 0.98, eps: 1.0e-06, weight_decay: 0.02, clip: 1.0}
  schedule: {kind: linear, warmup: 0.06, decay: 0.2, final: 0.02}
  phase2: {share: 0.0, seq_len: null, global_batch: null, lr: null}
  phase3: {share: 0.0, seq_len: null, global_batch: null, lr: null}
base:
  optimizer: {lr: 0.0008, weight_decay: 0.0125}
  schedule: {kind: constant_then_decay, warmup: 0.08}
  phase2: {share: 0.1, seq_len: 512}
bert-base:
  model: {arch: bert, intermediate: 3072, dropout: 0.1}
  data: {mask_rate: 0.15, pair_task: nsp}
  train: {steps: 1000000, global_batch: 256}
  optimizer: {lr: 0.0001, beta2: 0.999, weight_decay: 0.01}
  schedule: {warmup: 0.01, final: 0}
  phase2: {share: 0.1, seq_len: 512, global_batch: 256}
bert-large:
  model: {arch: bert, layers: 24, hidden: 1024, heads: 16, intermediate: 4096, dropout: 0.1}
  data: {mask_rate: 0.15, pair_task: nsp}
  train: {steps: 1000000, global_batch: 256}
  optimizer: {lr: 0.0001, beta2: 0.999, weight_decay: 0.01}
  schedule: {warmup: 0.01, final: 0}
  phase2: {share: 0.1, seq_len: 512, global_batch: 256}
continue:
  data: {seq_len: 512, mask_rate: 0.15}
  train: {epochs: 3, global_batch: 32}
  optimizer: {lr: 5.0e-05, weight_decay: 0.01}
  schedule: {warmup: 0.1}
large:
  model: {layers: 24, hidden: 1024, heads: 16, intermediate: 2816}
  schedule: {kind: constant_then_decay, warmup: 0.055}
  phase2: {share: 0.1, seq_len: 512}
tiny:
  model: {layers: 4, hidden: 128, heads: 2, intermediate: 256}
  train: {steps: 3000, global_batch: 16}
  optimizer: {lr: 0.002}
  schedule: {kind: constant_then_decay, warmup: 0.05, decay: 0.3}
"""


def newest_record(folder: Path) -> "Record | None":
    if not (folder / "checkpoints").is_dir():
        return None
    from ..train.checkpoint.run_dir import RunDir  # imports torch

    return RunDir(folder).newest_record()


def kept_values(record: "Record", now: Provenance) -> dict[str, Any]:
    """Return the stored settings that define the run and that came, then as now, from a shipped recipe or a default."""
    stored, before = flatten(record.settings), record.provenance
    if before is None:
        then = _format_1_values("defaults") | _format_1_values(now.shipped_recipe)
        stored = {name: value for name, value in then.items() if stored.get(name, value) == value}
        if "train.epochs" in stored:
            stored.pop("train.steps", None)
    elif before.shipped_recipe != now.shipped_recipe:
        return {}
    given = {*(before.given if before else ()), *now.given}
    return {name: value for name, value in stored.items() if name not in given and not name.startswith(FREE_ON_RESUME)}


def remark_on_kept(kept: Settings, today: Settings) -> list[str]:
    changes = compare(flatten(kept), flatten(today), FREE_ON_RESUME)
    listed = ", ".join(f"{name}={stored} (not {other})" for name, (stored, other) in changes.items())
    return [f"The run keeps the settings that it began with, where a new run gets others: {listed}."] if listed else []


def _format_1_values(recipe: str | None) -> dict[str, Any]:
    sections = yaml.safe_load(_FORMAT_1).get(recipe, {})
    return {f"{section}.{key}": value for section, keys in sections.items() for key, value in keys.items()}
