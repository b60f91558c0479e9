"""Sources whose tokenizer files leave something open, have holes, or need Python code."""

import json
import re
import runpy
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, SMALL, train, write_json_lines
from task_support import save_encoder
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertTokenizer, PhobertTokenizer
from transformers.utils import cached_file

from bertforge.data.tokenizer.load import describe, load_tokenizer
from bertforge.data.tokenizer.words import WordRule
from bertforge.recipes.loader import load_settings

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
HEADING = "Tokenizers that exist only in Python"
EMBEDDINGS = "bert.embeddings.word_embeddings.weight"


def bare_source(folder, lines, **tokenizer_config):
    """Save a BERT whose tokenizer is a vocab.txt, as in the original release."""
    save_encoder(folder, BertTokenizer(), "BertForPreTraining", vocab_size=len(lines))
    for path in folder.glob("tokenizer*"):
        path.unlink()
    (folder / "vocab.txt").write_text("".join(f"{line}\n" for line in lines))
    if tokenizer_config:
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return folder


def continue_and_export(cli, work, source, tokenizer, texts, steps=0):
    text = write_json_lines(work / "text.jsonl", texts)
    status, output = cli("prepare", text, "--tokenizer", tokenizer, "--out", work / "corpus", "--workers", 1)
    assert status == 0, output
    changes = [f"model.init_from={source}", f"data.corpus={work / 'corpus'}", f"run.dir={work / 'run'}"]
    short = [setting for setting in SMALL.split() if not setting.startswith("model.")]
    train(load_settings("continue", [*short, *changes, f"train.steps={steps}"]))
    return work / "run/export"


@pytest.mark.parametrize(
    ("words", "config", "tokens"),
    [
        ("Paris paris Café café cafe", {}, "Paris Café"),
        ("Paris paris Café café cafe", {"model_max_length": 64}, "Paris Café"),
        ("Paris paris Café café cafe", {"do_lower_case": True}, "paris cafe"),
        ("paris café cafe", {}, "paris café"),
        ("paris café cafe", {"strip_accents": True}, "paris cafe"),
        ("paris cafe [E1] <S>", {}, "paris cafe"),
        (" ".join(["paris cafe Q", *(a + b for a in "abcdefghijkl" for b in "abcdefghijkl")]), {}, "paris cafe"),
    ],
    ids=["cased", "silent config", "stated", "accents", "stated accents", "uncased", "a stray capital"],
)
def test_the_vocabulary_decides_the_case_and_accents_unless_they_are_stated(tmp_path, words, config, tokens):
    source = bare_source(tmp_path, SPECIAL + words.split(), **config)
    assert load_tokenizer(str(source)).tokenize("Paris Café") == tokens.split()


@pytest.mark.hub
@pytest.mark.parametrize("name", ["cased", "uncased", "multilingual-cased"])
def test_a_public_vocabulary_alone_gives_its_models_tokenizer(tmp_path, name):
    name = f"google-bert/bert-base-{name}"
    for file in ("config.json", "vocab.txt"):
        shutil.copy(cached_file(name, file), tmp_path)
    assert describe(load_tokenizer(str(tmp_path))) == describe(load_tokenizer(name))


def test_a_bare_cased_vocabulary_with_holes_stays_right_from_add_terms_to_the_export(tmp_path, cli):
    lines = [*SPECIAL, "a", "Qu", "a", "##bit", "Qu", "zor", "##blat", "old", "last"]
    source, terms = bare_source(tmp_path / "source", lines), tmp_path / "terms.txt"
    terms.write_text("Qubit\nzorblat\n")
    texts = ["a Qubit old zorblat last" + " a" * count for count in range(40)]
    command = ["--tokenizer", source, "--terms", terms, "--out", tmp_path / "grown"]
    assert cli("add-terms", write_json_lines(tmp_path / "sample.jsonl", texts), *command)[0] == 0
    export = continue_and_export(cli, tmp_path, source, tmp_path / "grown", texts)
    for folder in (tmp_path / "grown", tmp_path / "corpus/tokenizer", export):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert tokenizer(texts[0]).input_ids == [2, 7, 14, 12, 15, 13, 3] and len(tokenizer) == 16
    old, new = (load_file(folder / "model.safetensors")[EMBEDDINGS] for folder in (source, export))
    torch.testing.assert_close(new, torch.cat([old, old[[[9, 8], [10, 11]], :].mean(dim=1)]))


@pytest.mark.parametrize("form", ["vocab.txt", "tokenizer.json"])
def test_an_added_token_never_gets_an_existing_id(tmp_path, cli, form):
    source = bare_source(tmp_path / "source", [*SPECIAL, "a", "a", "b", "b", "##b", "c"], do_lower_case=True)
    with_holes = AutoTokenizer.from_pretrained(source)
    if form == "tokenizer.json":
        with_holes.save_pretrained(source)
    # Corpora and runs that were made with the holes still match their tokenizer.
    assert describe(load_tokenizer(str(source))) == describe(with_holes)
    (terms := tmp_path / "terms.txt").write_text("ab\nbb\ncb\n")
    text = write_json_lines(tmp_path / "text.jsonl", ["ab bb cb"])
    assert cli("add-terms", text, "--tokenizer", source, "--terms", terms, "--out", tmp_path / "grown")[0] == 0
    assert AutoTokenizer.from_pretrained(tmp_path / "grown")("a b c ab bb cb").input_ids[1:-1] == [6, 8, 10, 11, 12, 13]


def test_a_sources_own_added_token_keeps_its_id_after_a_hole(tmp_path):
    source = bare_source(tmp_path, [*SPECIAL, "a", "a", "b"])
    (source / "added_tokens.json").write_text('{"qubit": 8}')
    assert load_tokenizer(str(source))("a b qubit").input_ids[1:-1] == [6, 7, 8]


def phobert_source(folder, texts):
    """Save a model in PhoBERT's format: fastBPE's merges, and a vocabulary of only the pieces that the text ends as."""
    backend = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=600, end_of_word_suffix="</w>"))
    pieces = Counter(piece for text in texts for piece in backend.encode(text).tokens)
    folder.mkdir()
    words = (piece[:-4] if piece.endswith("</w>") else f"{piece}@@" for piece in pieces)
    (folder / "vocab.txt").write_text("".join(f"{word} 1\n" for word in words))
    merges = json.loads(backend.to_str())["model"]["merges"]
    (folder / "bpe.codes").write_text("".join(f"{left} {right} 1\n" for left, right in merges))
    tokenizer = PhobertTokenizer(str(folder / "vocab.txt"), str(folder / "bpe.codes"))
    changes = {"pad_token_id": 1, "type_vocab_size": 1, "tokenizer_class": "PhobertTokenizer"}
    return save_encoder(folder, tokenizer, "RobertaForMaskedLM", **changes)


def run_documented_script(number, source, out, monkeypatch):
    section = (ROOT / "docs/adapting.md").read_text().split(f"### {HEADING}")[1]
    (script := out.with_name("convert.py")).write_text(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[number])
    monkeypatch.setattr("sys.argv", [str(script), str(source), str(out)])
    runpy.run_path(str(script))
    return out


def assert_names_the_cause(cli, source, text_file, python_class):
    status, output = cli("prepare", text_file, "--tokenizer", source, "--out", source.with_name("refused"))
    assert status == 1 and f"{python_class}, exists only in Python" in output and HEADING in output
    assert "Train one" not in output


def test_phoberts_tokenizer_is_explained_and_its_copy_keeps_ids_and_logits(
    tmp_path, cli, documents, text_file, monkeypatch
):
    texts = documents[:40]
    source = phobert_source(tmp_path / "source", texts)
    assert_names_the_cause(cli, source, text_file, "PhobertTokenizer")
    copy = run_documented_script(0, source, tmp_path / "copy", monkeypatch)
    export = continue_and_export(cli, tmp_path, copy, copy, texts)
    old, new = (AutoTokenizer.from_pretrained(folder) for folder in (source, export))
    texts = [" ".join(text.split()) for text in texts]
    assert len(new) > len(old) and new(texts, texts[::-1]).input_ids == old(texts, texts[::-1]).input_ids
    ids = old(texts[0]).input_ids[:60]
    before, after = (AutoModelForMaskedLM.from_pretrained(one)(torch.tensor([ids])).logits for one in (source, export))
    torch.testing.assert_close(after[..., : len(old)], before)
    continues = [piece.endswith("@@") for piece in old.convert_ids_to_tokens(ids)]
    assert any(continues)
    assert list(~WordRule(new.backend_tokenizer, len(new)).starts(ids)[1:]) == continues[:-1]


def test_a_japanese_tokenizer_is_explained_and_its_copy_keeps_the_ids(tmp_path, cli, text_file, monkeypatch):
    config = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab", "do_lower_case": False}
    source = bare_source(tmp_path / "source", [*SPECIAL, "東京", "が", "好", "##き", "です"], **config)
    assert_names_the_cause(cli, source, text_file, "BertJapaneseTokenizer")
    copy = run_documented_script(1, source, tmp_path / "copy", monkeypatch)
    assert load_tokenizer(str(copy))("東京 が 好き です").input_ids == [2, 5, 6, 7, 8, 9, 3]
