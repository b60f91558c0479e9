"""ONNX exports, run as a user would run them."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from support import ROOT
from task_support import save_encoder, task_rows, tune, write_rows

from bertforge import api
from bertforge.tasks.models import onnx_file
from bertforge.tasks.models.opening import open_task_model

pytestmark = pytest.mark.onnx

TEXTS = ["the red list", "a name is in this object and that value for each function " * 2, "blue"]


def exported(cli, model, out, texts=TEXTS):
    """Return the tokenizer's output for the texts, and the export's outputs by name."""
    status, output = cli("export", model, "--out", out, "--onnx")
    assert status == 0, output
    assert str(ROOT).encode() not in (out / "model.onnx").read_bytes()
    inputs = transformers.AutoTokenizer.from_pretrained(out)(texts, padding=True, return_tensors="pt")
    session = onnxruntime.InferenceSession(out / "model.onnx")
    assert {tuple(one.shape) for one in session.get_inputs()} == {("batch", "length")}
    found = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    return inputs, dict(zip((one.name for one in session.get_outputs()), found, strict=True))


@pytest.mark.parametrize("name", ["a run", "MegatronBertForMaskedLM", "RobertaForMaskedLM"])
def test_an_encoder(tmp_path, cli, reference, tokenizer, name):
    model = reference if name == "a run" else save_encoder(tmp_path / "encoder", tokenizer, name)
    inputs, found = exported(cli, model, tmp_path / "out")
    expected = transformers.AutoModel.from_pretrained(tmp_path / "out")(**inputs).last_hidden_state.detach()
    real = inputs.attention_mask == 1
    np.testing.assert_allclose(found["last_hidden_state"][real], expected[real], atol=1e-4)


@pytest.mark.parametrize(("task", "method"), [("classification", "lora"), ("tagging", "prompt"), ("qa", "adapter")])
def test_a_task_model(tmp_path, cli, encoder, task, method):
    tune(
        cli, encoder, write_rows(tmp_path / "a.jsonl", task_rows(task, 40)), tmp_path / "model", f"method.name={method}"
    )
    inputs, found = exported(cli, tmp_path / "model", tmp_path / "out")
    expected = open_task_model(str(tmp_path / "model"), torch.device("cpu")).logits(inputs).detach()
    logits = np.stack([found["start_logits"], found["end_logits"]], axis=-1) if task == "qa" else found["logits"]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_an_embedder_and_an_export_that_fails_its_check(tmp_path, cli, encoder, monkeypatch):
    file = write_rows(tmp_path / "a.jsonl", task_rows("classification", 40))
    tune(cli, encoder, file, tmp_path / "model", "data.task=embedding")
    _, found = exported(cli, tmp_path / "model", tmp_path / "out")
    np.testing.assert_allclose(found["sentence_embedding"], api.load(tmp_path / "model").embed(TEXTS), atol=1e-4)
    monkeypatch.setattr(onnx_file, "TOLERANCE", -1)
    status, output = cli("export", encoder, "--out", tmp_path / "wrong", "--onnx")
    assert status == 1 and "was not kept" in output and not list(tmp_path.glob("*wrong*"))
