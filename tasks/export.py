"""Write a model as a plain `transformers` folder, with any LoRA weights merged into the backbone, and as ONNX."""

import json
from pathlib import Path

import torch

from ..common.card import hub_id, stated_metadata
from ..common.errors import UserError
from ..common.files import new_directory
from .models.model_card import write_model_card
from .models.opening import open_task_model
from .report import REPORT, SCORES


def export_task_model(name: str, backbone: str | None, out: Path, onnx: bool) -> None:
    scores = Path(name, REPORT, SCORES)
    with new_directory(out) as staging:
        model = open_task_model(name, torch.device("cpu"), backbone)
        spec = model.spec
        if spec.method.name == "lora":
            model = model.merged()
        elif spec.method.is_peft and not onnx:
            raise UserError(f"Only LoRA's weights can be merged into the backbone. {name} can be exported with --onnx.")
        model.save(staging)
        metadata = {"base_model": hub_id(spec.backbone.name if spec.backbone else name)} | stated_metadata(Path(name))
        write_model_card(staging, model, json.loads(scores.read_bytes()) if scores.exists() else {}, metadata)
        if onnx:
            from .models.onnx_file import write_task_model

            write_task_model(model, staging)
