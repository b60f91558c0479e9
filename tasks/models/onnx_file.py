"""Write a model as model.onnx, and check in `onnxruntime` that it gives the same outputs for other shapes."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime
import onnxscript  # noqa: F401 (torch imports it late, and hides that it is missing)
import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel

from ...common.errors import UserError
from ...data.tokenizer.load import load_tokenizer, loading
from .positions import longest_input
from .saving import takes_token_type_ids

if TYPE_CHECKING:
    from .task_model import TaskModel

ONNX = "model.onnx"
TOLERANCE = 1e-3  # relative to the largest output, if that is above 1
OPSET = 18
_ONE_FILE_BYTES = 2 * 10**9  # a protocol buffer holds less than 2 GiB

Run = Callable[[dict[str, Tensor]], dict[str, Tensor]]  # takes and returns tensors by name


def write_task_model(model: "TaskModel", folder: Path) -> None:
    def run(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        logits = model.logits(inputs)
        if model.kind.per_token and model.kind.outputs:
            return {f"{name}_logits": logits[..., index] for index, name in enumerate(model.kind.outputs)}
        return {"sentence_embedding" if model.pooling else "logits": logits}

    _write(_Graph(run, model.net, model.pooling), model.hf_model, model.spec.window, folder)


def write_encoder(folder: Path) -> None:
    """Add model.onnx to a `transformers` folder. Its output is the vector of each token."""
    with loading(str(folder), "model"):
        encoder = AutoModel.from_pretrained(folder, dtype=torch.float32, weights_only=True, trust_remote_code=False)
    graph = _Graph(lambda inputs: {"last_hidden_state": encoder(**inputs).last_hidden_state}, encoder)
    _write(graph, encoder, longest_input(encoder, load_tokenizer(str(folder))), folder)


class _Graph(nn.Module):
    def __init__(self, run: Run, *parts: nn.Module | None) -> None:
        super().__init__()
        self.run, self.parts = run, nn.ModuleList(part for part in parts if part is not None)

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.run(inputs).values())


@torch.no_grad()
def _write(graph: _Graph, hf_model: PreTrainedModel, longest: int, folder: Path) -> None:
    example = _random_inputs(hf_model, 3, min(11, longest))
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    size = sum(weight.nbytes for weight in graph.parameters())
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph.eval(),
                (example, {}),  # without the second, torch would take the first for keyword arguments
                input_names=list(example),
                output_names=list(graph.run(example)),
                dynamic_shapes=(dict.fromkeys(example, free),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"torch cannot export this model to ONNX: {str(error.__cause__ or error)[:300]}") from error
    assert program is not None
    axes = (zip(one.shape or (), ("batch", "length"), strict=True) for one in program.model.graph.inputs)
    program.rename_axes({str(axis): name for pairs in axes for axis, name in pairs})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # it holds stack traces, with the paths of this machine
    program.save(folder / ONNX, external_data=size > _ONE_FILE_BYTES)
    _verify(folder / ONNX, graph, hf_model, longest)


def _verify(path: Path, graph: _Graph, hf_model: PreTrainedModel, longest: int) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for rows, length in ((1, 3), (5, 17), (2, 150), (1, 1_024)):  # 150 is longer than a local attention window
        inputs = _random_inputs(hf_model, rows, length := min(length, longest))
        found = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        for theirs, ours in zip(map(torch.from_numpy, found), graph(inputs), strict=True):
            if ours.shape[:2] == theirs.shape[:2] == (rows, length):  # nobody reads the outputs for padding
                theirs, ours = (tensor[inputs["attention_mask"] == 1] for tensor in (theirs, ours))
            allowed = TOLERANCE * max(1.0, float(ours.abs().max()))
            if theirs.shape != ours.shape or not (theirs - ours).abs().max() <= allowed:
                raise UserError(
                    f"In onnxruntime, the export gives other outputs for {rows} x {length} tokens, so it was not kept. "
                    "Export it with the versions in bertforge's constraints.txt."
                )


def _random_inputs(hf_model: PreTrainedModel, rows: int, length: int) -> dict[str, Tensor]:
    """All rows but the first are padded."""
    config, positions = hf_model.config, torch.arange(length).expand(rows, length)
    mask = (positions < torch.linspace(length, 2, rows)[:, None]).long()
    ids = torch.randint(config.vocab_size, (rows, length), generator=torch.Generator().manual_seed(0))
    inputs = {"input_ids": ids.masked_fill(mask == 0, config.pad_token_id or 0), "attention_mask": mask}
    return inputs | ({"token_type_ids": (positions > length // 2) * mask} if takes_token_type_ids(config) else {})
