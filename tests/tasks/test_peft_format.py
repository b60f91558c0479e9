"""LoRA and prompt models, against peft."""

import json

import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from task_support import json_lines, save_encoder, task_rows, tune, write_rows

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.tasks.models.opening import open_task_model

CPU = torch.device("cpu")


def inputs_for(tokenizer, model):
    inputs = tokenizer(
        ["which one"] * 2, ["the red list", "a"], padding=True, return_token_type_ids=True, return_tensors="pt"
    )
    return {name: x for name, x in inputs.items() if name != "token_type_ids" or model.config.model_type == "bert"}


def assert_same_logits(folder, theirs, tokenizer, **options):
    ours = open_task_model(str(folder), CPU, **options)
    inputs = inputs_for(tokenizer, theirs)
    with torch.no_grad():
        expected = ours.kind.logits(theirs.eval()(**inputs), inputs["attention_mask"])
        torch.testing.assert_close(ours.logits(inputs), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["lora", "prompt"])
@pytest.mark.parametrize("name", ["BertForMaskedLM", "ModernBertModel", "DistilBertModel", "ElectraModel"])
def test_peft_opens_what_is_trained_here(tmp_path, cli, tokenizer, name, method):
    encoder = save_encoder(tmp_path / "encoder", tokenizer, name, **{"hidden_dim": 48} if "Distil" in name else {})
    for task in ("pairs", "regression", "tagging", "qa") if name.startswith("Bert") else ["pairs"]:
        file, out = write_rows(tmp_path / "rows.jsonl", task_rows(task, 40)), tmp_path / task
        tune(cli, encoder, file, out, f"method.name={method} train.epochs=1")
        ours = open_task_model(str(out), CPU)
        auto_class = getattr(transformers, f"AutoModel{ours.kind.head}")
        backbone = json.loads((out / "adapter_config.json").read_text())["base_model_name_or_path"]
        base = auto_class.from_pretrained(backbone, num_labels=ours.hf_model.config.num_labels)
        assert_same_logits(out, peft.PeftModel.from_pretrained(base, out), tokenizer)


@pytest.mark.parametrize(
    ("head", "config"),
    [
        ("SequenceClassification", peft.LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=7, use_dora=True)),
        ("SequenceClassification", peft.LoraConfig(task_type="SEQ_CLS", bias="all")),
        ("SequenceClassification", peft.LoraConfig(modules_to_save=["classifier"])),
        ("SequenceClassification", peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3)),
        ("TokenClassification", peft.IA3Config(task_type="TOKEN_CLS")),
    ],
    ids=["dora", "biases", "no task type", "prompt", "ia3"],
)
def test_an_adapter_made_elsewhere_opens(tmp_path, cli, tokenizer, head, config):
    encoder = save_encoder(tmp_path / "encoder", tokenizer)
    base = getattr(transformers, f"AutoModelFor{head}").from_pretrained(encoder, num_labels=3)
    theirs = peft.get_peft_model(base, config)
    for weight in theirs.parameters():
        weight.data = weight + 0.1 * torch.randn_like(weight) * weight.requires_grad
    theirs.save_pretrained(adapter := tmp_path / "adapter")
    assert_same_logits(adapter, theirs, tokenizer)
    moved = encoder.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="--backbone"):
        open_task_model(str(adapter), CPU)
    (tmp_path / "a.txt").write_text("the red list")
    (before,) = json_lines(cli("predict", adapter, tmp_path / "a.txt", "--backbone", moved)[1])
    if not config.is_prompt_learning:
        assert cli("export", adapter, "--out", tmp_path / "merged", "--backbone", moved)[0] == 0
        (after,) = json_lines(cli("predict", tmp_path / "merged", tmp_path / "a.txt")[1])
        assert after["confidence"] == pytest.approx(before["confidence"], abs=1e-4)


def test_an_adapter_whose_pooler_was_random_and_is_lost_is_refused(tmp_path, tokenizer):
    encoder = save_encoder(tmp_path / "encoder", tokenizer, "BertForMaskedLM")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(encoder)
    peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).save_pretrained(tmp_path / "adapter")
    with pytest.raises(UserError, match=r"has bert\.pooler"):
        open_task_model(str(tmp_path / "adapter"), CPU)


def test_an_embedding_adapter_keeps_the_pooling_of_its_backbone(tmp_path, encoder, tokenizer):
    base = SentenceTransformer(modules=[modules.Transformer(str(encoder)), modules.Pooling(32, "cls")])
    base.save(str(tmp_path / "base"), create_model_card=False)
    model = transformers.AutoModel.from_pretrained(tmp_path / "base")
    peft.get_peft_model(model, peft.LoraConfig(task_type="FEATURE_EXTRACTION")).save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    assert api.load(tmp_path / "adapter").embed(["a list"]) == pytest.approx(base.encode(["a list"]), abs=1e-5)
