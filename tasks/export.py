"""Write a fine-tuned model as a plain `transformers` folder, with any LoRA weights merged into the backbone."""

import json
from pathlib import Path

import torch

from ..common.card import hub_id, stated_metadata
from ..common.errors import UserError
from ..common.files import new_directory
from .models.model_card import write_model_card
from .models.task_model import open_task_model, read_spec
from .report import REPORT, SCORES


def export_task_model(folder: Path, backbone: str | None, out: Path) -> None:
    spec = read_spec(str(folder))
    assert spec is not None
    if spec.method.is_peft and spec.method.name != "lora":
        raise UserError(f"{folder} cannot be exported: only LoRA's weights can be merged into the backbone.")
    metadata = {"base_model": hub_id(spec.backbone.name) if spec.backbone else None} | stated_metadata(folder)
    scores = folder / REPORT / SCORES
    with new_directory(out) as staging:
        model = open_task_model(str(folder), torch.device("cpu"), backbone)
        model = model.merged() if spec.method.is_peft else model
        model.save(staging)
        write_model_card(staging, model, json.loads(scores.read_bytes()) if scores.exists() else {}, metadata)
