"""Every folder that bertforge writes gives the same token ids and logits in `transformers` 4.57 and 5."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from support import ROOT, SMALL, prepare, small, train
from task_support import QUICK, save_encoder, task_rows, write_rows
from transformers import AutoTokenizer, RobertaTokenizer, XLMRobertaTokenizer

from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.launcher.cli import main
from bertforge.recipes.loader import load_settings

pytestmark = pytest.mark.transformers4

TRANSFORMERS_4 = ROOT / ".venv/transformers4"
# Large weights make the outputs depend on every setting.
SOURCE = {"max_position_embeddings": 160, "initializer_range": 0.2, "num_hidden_layers": 4}
MODERN = {"global_rope_theta": 500.0, "local_rope_theta": 30.0, "local_attention": 16}
FULL, SLIDING = "full_attention", "sliding_attention"
TASKS = ["classification", "pairs", "regression", "tagging", "qa"]
FINE_TUNED = {
    "modern": ("ModernBertModel", {**MODERN, "layer_types": [FULL, SLIDING] * 2}),
    "scaled": ("ModernBertModel", {**MODERN, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "irregular": ("ModernBertModel", {**MODERN, "layer_types": [SLIDING, FULL, FULL, SLIDING]}),
    "distilbert": ("DistilBertModel", {"hidden_dim": 48}),
}
ARCHS = ["bert", "preln", "modern"]
IMPORTED = {"roberta": "RobertaForMaskedLM", "xlm-roberta": "XLMRobertaForMaskedLM"}
PUBLIC = {
    "google-bert/bert-base-cased": "BertForMaskedLM",
    "FacebookAI/roberta-base": "RobertaForMaskedLM",
    "FacebookAI/xlm-roberta-base": "XLMRobertaForMaskedLM",
    "answerdotai/ModernBERT-base": "ModernBertForMaskedLM",
}
FOLDERS = [
    *("tokenizer", "tokenizer-uncased", "tokenizer-added", "tokenizer-prepared"),
    *("tokenizer-bpe", "tokenizer-bpe-added", "bpe", "tuned-bpe"),
    *ARCHS,
    *(f"{name}{part}" for name in IMPORTED for part in ("", "-added", "-tokenizer", "-added-tokenizer")),
    *(f"tuned-{name}" for name in (*ARCHS, *IMPORTED, *TASKS, "scaled", "distilbert", "lora", "earlier")),
]


def command(*arguments):
    main(list(map(str, arguments)))


def add_terms(text, tokenizer, out):
    (terms := text.with_name("terms.txt")).write_text("qubitz\nthat value\n")
    command("add-terms", text, "--tokenizer", tokenizer, "--terms", terms, "--out", out)
    return out


def import_and_export(work, folders, name, tokenizer, class_name, text):
    """Take a random model with this tokenizer through `prepare` and `continue`, with and without added tokens."""
    source = save_encoder(work / name, tokenizer, class_name, pad_token_id=tokenizer.pad_token_id, **SOURCE)
    for label, folder in {name: source, f"{name}-added": add_terms(text, source, work / f"{name}-added")}.items():
        corpus, run = work / f"{label}-corpus", work / f"{label}-run"
        command("prepare", text, "--tokenizer", folder, "--out", corpus, "--workers", 1)
        shutil.copytree(corpus / "tokenizer", folders / f"{label}-tokenizer")
        changes = [f"model.init_from={source}", f"data.corpus={corpus}", f"run.dir={run}", "train.steps=0"]
        train(load_settings("continue", [*(one for one in SMALL.split() if not one.startswith("model.")), *changes]))
        shutil.copytree(run / "export", folders / label)


def fine_tune(work, model, task, out, *changes):
    rows = write_rows(work / f"{task}.jsonl", task_rows(task, 20))
    command("finetune", model, "--train", rows, "--out", out, *QUICK.split(), "train.epochs=1", *changes)
    return out


def read_in_both_versions(folders, work):
    assert TRANSFORMERS_4.exists(), "`make test-transformers4` installs transformers 4.57"
    found = {}
    for major, path in (("4", str(TRANSFORMERS_4)), ("5", "")):
        script = [sys.executable, ROOT / "tests/hub/read_folders.py", folders, work / major]
        subprocess.run(script, env=os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}, check=True)
        version, found[major] = torch.load(work / major, weights_only=False)
        assert version.startswith(f"{major}.")
    return found["4"], found["5"]


def assert_alike(old, new):
    assert "error" not in old and "error" not in new, (old.get("error"), new.get("error"))
    assert old["tokens"] == new["tokens"]
    torch.testing.assert_close(old.get("logits"), new.get("logits"), rtol=1e-4, atol=1e-4)
    if "pipeline" in new:
        assert old["pipeline"] == pytest.approx(new["pipeline"], abs=1e-4)


@pytest.fixture(scope="module")
def readings(tmp_path_factory, documents, tokenizer, tokenizer_dir, corpus):
    work, folders = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("folders")
    text = write_rows(work / "text.jsonl", [{"text": document} for document in documents[:60]])
    shutil.copytree(tokenizer_dir, folders / "tokenizer")
    shutil.copytree(corpus.path / "tokenizer", folders / "tokenizer-prepared")
    command("tokenizer", text, "--lowercase", "--vocab-size", 300, "--out", folders / "tokenizer-uncased")
    command("tokenizer", text, "--kind", "bpe", "--vocab-size", 400, "--out", folders / "tokenizer-bpe")
    bpe = add_terms(text, folders / "tokenizer-bpe", folders / "tokenizer-bpe-added")
    train(
        small(
            prepare(work / "bpe-corpus", documents[:60], load_tokenizer(str(bpe))),
            work / "bpe",
            "model.max_positions=160",
        )
    )
    shutil.copytree(work / "bpe/export", folders / "bpe")
    fine_tune(work, folders / "bpe", "tagging", folders / "tuned-bpe")
    added = add_terms(text, tokenizer_dir, folders / "tokenizer-added")

    for arch in ARCHS:
        rotary = "model.rope_base=500 model.local_rope_base=30" * (arch == "modern")
        train(small(corpus, work / arch, f"model.arch={arch} model.max_positions=160 optimizer.lr=0.02 {rotary}"))
        shutil.copytree(work / arch / "export", folders / arch)
    roberta = RobertaTokenizer(add_prefix_space=True, clean_up_tokenization_spaces=True)
    untrained = {"roberta": roberta, "xlm-roberta": XLMRobertaTokenizer()}
    for name, class_name in IMPORTED.items():
        own = untrained[name].train_new_from_iterator(documents[:60], 400, show_progress=False)
        own.add_special_tokens({"extra_special_tokens": ["[E1]"]})
        import_and_export(work, folders, name, own, class_name, text)
    for name in (*ARCHS, *IMPORTED):
        fine_tune(work, folders / name, "pairs", folders / f"tuned-{name}")

    for name, (class_name, changes) in FINE_TUNED.items():
        source = save_encoder(
            work / f"source-{name}", AutoTokenizer.from_pretrained(added), class_name, **SOURCE | changes
        )
        for task in TASKS if name == "modern" else ["classification"]:
            fine_tune(work, source, task, folders / f"tuned-{task if name == 'modern' else name}")
    lora = fine_tune(work, work / "source-modern", "classification", work / "lora", "method.name=lora")
    command("export", lora, "--out", folders / "tuned-lora")

    # A model that was saved for version 5 alone, as earlier releases did, is converted by `export`.
    earlier = shutil.copytree(folders / "tuned-classification", work / "earlier")
    config = json.loads((earlier / "config.json").read_bytes())
    (earlier / "config.json").write_text(json.dumps({key: config[key] for key in config if "rope_theta" not in key}))
    AutoTokenizer.from_pretrained(earlier).save_pretrained(earlier)
    command("export", earlier, "--out", folders / "tuned-earlier")
    return read_in_both_versions(folders, work)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_reads_alike(readings, name):
    assert_alike(readings[0][name], readings[1][name])


def test_the_tokenizer_gives_segments_to_exactly_the_models_that_have_them(readings):
    for name in ("bert", "tuned-bert", "tuned-preln", "modern", "tuned-pairs", "tuned-distilbert"):
        assert ("token_type_ids" in readings[1][name]["tokens"]) == (name in ("bert", "tuned-bert", "tuned-preln"))


def test_a_pattern_of_layers_that_version_4_lacks_does_not_load_there(readings):
    assert "error" in readings[0]["tuned-irregular"] and "logits" in readings[1]["tuned-irregular"]


@pytest.mark.hub
def test_models_with_public_tokenizers_read_alike(tmp_path, documents):
    text, folders = write_rows(tmp_path / "text.jsonl", [{"text": one} for one in documents[:20]]), tmp_path / "folders"
    for name, class_name in PUBLIC.items():
        label, tokenizer = name.split("/")[1], AutoTokenizer.from_pretrained(name)
        source = save_encoder(tmp_path / label, tokenizer, class_name, pad_token_id=tokenizer.pad_token_id, **SOURCE)
        fine_tune(tmp_path, source, "pairs", folders / label)
        add_terms(text, name, folders / f"{label}-added")
    old, new = read_in_both_versions(folders, tmp_path)
    assert len(new) == 2 * len(PUBLIC)
    for name in new:
        assert_alike(old[name], new[name])
