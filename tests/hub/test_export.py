"""The export and the logs of a finished run, and the commands that read them."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from support import checkpoints, events, metrics, small, train
from tokenizers import normalizers
from transformers import AutoModel, pipeline

from bertforge.hub import models
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.format import WEIGHTS


@pytest.fixture(scope="module")
def runs(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("runs")
    for arch in ("bert", "preln", "modern"):
        output = train(small(corpus, folder / arch, f"model.arch={arch} train.precision=bf16 optimizer.lr=0.02"))
        (folder / f"{arch}.log").write_text(output)
    return folder


@pytest.mark.parametrize("arch", ["bert", "preln", "modern"])
def test_the_export_opens_in_transformers_and_scores_as_in_training(runs, corpus, cli, arch):
    export = runs / arch / "export"
    guess = pipeline("fill-mask", model=str(export))("Return the [MASK] of a list.")[0]
    assert not AutoModel.from_pretrained(export, output_loading_info=True)[1]["missing_keys"]
    assert (export / "model.safetensors").stat().st_mode == (export / "config.json").stat().st_mode
    for model in (export, runs / arch):
        output = cli("fill-mask", model, "Return the [MASK] of a list.")[1]
        assert f"{guess['token_str']} {guess['score']:.1%}" in output
        scores = json.loads(cli("evaluate", model, "--data", corpus.path, "--rows", 10, "--json")[1])
        assert scores["mlm_loss"] == pytest.approx(metrics(runs / arch, "eval_loss")[12], abs=0.01)


def test_the_export_holds_the_fp32_master_weights_without_padding(runs):
    exported = load_file(runs / "modern/export/model.safetensors")["model.embeddings.tok_embeddings.weight"]
    assert torch.equal(
        exported, checkpoints(runs / "modern")[12].tensors(WEIGHTS)["encoder.embeddings.tokens.weight"][:500]
    )
    assert exported.dtype == torch.float32 and not torch.equal(exported, exported.bfloat16().float())


def test_the_model_card(runs):
    card = (runs / "bert/export/README.md").read_text()
    assert f"{metrics(runs / 'bert', 'eval_loss')[12]:.4f}" in card and "pooler" in card and str(runs) not in card


def test_console_output_and_tensorboard_curves(runs):
    run, output = runs / "modern", (runs / "modern.log").read_text()
    for expected in ("modern, 2 layers of 32", "parameters", "bf16", "2.7k tokens", "epochs", "step 12/12  loss"):
        assert expected in output
    assert "WARNING" not in output and "\x1b" not in output
    for tag in ("loss", "lr", "grad_norm", "loss_scale", "skipped_steps"):
        shown = {step: value.simple_value for step, value in events(run, f"train/{tag}")}
        assert shown == pytest.approx(metrics(run, tag))
    for tag in ("speed/tokens_per_s", "speed/memory_gb", "speed/data_wait"):
        assert len(events(run, tag)) == 12
    for tag in ("eval/loss", "eval/accuracy", "predictions/text_summary"):
        assert [step for step, _ in events(run, tag)] == [4, 8, 12]
    assert (
        load_settings(str(run / "config.yaml"), []).model_dump() == checkpoints(run)[12].record().settings.model_dump()
    )


def test_export_command_and_evaluation_of_a_text_file(tmp_path, runs, cli, text_file):
    assert cli("export", runs / "bert", "--out", tmp_path / "model")[0] == 0
    assert "already exists" in cli("export", runs / "modern", "--out", tmp_path / "model")[1]
    scores = json.loads(cli("evaluate", tmp_path / "model", "--data", text_file, "--rows", 50, "--json")[1])
    assert 4 < scores["mlm_loss"] < 6


def test_an_export_with_other_outputs_is_not_kept(tmp_path, runs, cli, monkeypatch):
    monkeypatch.setattr("bertforge.model.to_hf.LOCAL_RADIUS", 2)
    status, output = cli("export", runs / "modern", "--out", tmp_path / "model")
    assert status == 1 and "other outputs" in output and not any(tmp_path.iterdir())


def test_an_export_with_other_token_ids_is_not_kept(tmp_path, runs, cli, monkeypatch):
    def lowercasing(run, record):
        tokenizer = models.tokenizer_of(run, record)
        tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
        return tokenizer

    monkeypatch.setattr("bertforge.hub.export.tokenizer_of", lowercasing)
    status, output = cli("export", runs / "bert", "--out", tmp_path / "model")
    assert status == 1 and "other token ids" in output and not any(tmp_path.iterdir())


def test_bad_input_to_a_model(tmp_path, runs, cli, corpus):
    model = runs / "bert/export"
    assert "no [MASK]" in cli("fill-mask", model, "nothing hidden")[1]
    assert "64 positions" in cli("fill-mask", model, "a " * 100 + "[MASK]")[1]
    assert "64 positions" in cli("evaluate", model, "--data", corpus.path, "--seq-len", 128)[1]
    headless = shutil.copytree(model, tmp_path / "headless")
    AutoModel.from_pretrained(model).save_pretrained(headless)
    assert "lacks weights" in cli("fill-mask", headless, "a [MASK]")[1]
    (headless / "model.safetensors").write_bytes(b"cut off")
    assert "Cannot open" in cli("fill-mask", headless, "a [MASK]")[1]
