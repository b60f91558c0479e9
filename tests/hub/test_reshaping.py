"""Starting from a source with another depth, another vocabulary, or weights in a pickle."""

from itertools import combinations_with_replacement

import pytest
import torch
from safetensors.torch import load_file
from source_support import continued, imported, save_random
from support import prepare, refused, signal_at, train
from task_support import task_rows, tune, write_rows
from transformers import AutoModelForMaskedLM, AutoTokenizer, XLMRobertaTokenizer

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.transfer import pieces_of_vocabulary
from bertforge.model.heads import PretrainingModel
from bertforge.model.resizing import kept_layers
from bertforge.model.settings import ModelSettings
from bertforge.model.to_hf import OUTPUT_BIAS, TOKENS
from bertforge.recipes.loader import load_settings

CLASSES = ["BertForPreTraining", "MegatronBertForPreTraining", "ModernBertForMaskedLM", "DistilBertForMaskedLM"]
IDS = torch.randint(5, 500, (1, 150), generator=torch.Generator().manual_seed(0))


def logits_of(source, corpus, changes):
    model = PretrainingModel(continued(source, corpus, "nowhere", changes).model, 500).eval()
    model.load_state_dict(imported(source, corpus, changes)[0])
    positions = torch.arange(IDS.shape[1])[None]
    return model(IDS, positions, positions).tokens[..., :500]


@pytest.mark.parametrize("name", CLASSES)
def test_fewer_layers_are_the_sources_own_and_more_layers_change_nothing(tmp_path, tokenizer, corpus, name):
    source = save_random(
        tmp_path, tokenizer, name, num_hidden_layers=8, **{} if "Distil" in name else {"layer_norm_eps": 1e-12}
    )
    model = AutoModelForMaskedLM.from_pretrained(source)
    torch.testing.assert_close(logits_of(source, corpus, "model.layers=10"), model(IDS).logits, atol=1e-4, rtol=1e-4)
    (layers,) = (module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    kept = [0, 1, 2] if name.startswith(("Modern", "Megatron")) else [0, 4, 7]
    for index in sorted({*range(8)} - {*kept}, reverse=True):
        del layers[index]
    torch.testing.assert_close(logits_of(source, corpus, "model.layers=3"), model(IDS).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("arch", ["bert", "modern"])
def test_the_kept_layers_are_in_order_and_keep_their_kind_of_attention(arch):
    for before, after in combinations_with_replacement(range(28, 0, -1), 2):
        old, new = (ModelSettings(arch=arch, layers=layers) for layers in (before, after))
        kept = kept_layers(old, new)
        assert kept == sorted({*kept}) and kept[0] == 0 and kept[-1] < before
        assert list(map(old.is_local, kept)) == list(map(new.is_local, range(after)))


def test_new_layers_learn_and_the_run_resumes_with_its_own_depth(tmp_path, tokenizer, corpus):
    source, run = save_random(tmp_path / "source", tokenizer), tmp_path / "run"
    assert "4 layers grow to 5" in train(continued(source, corpus, run, "model.layers=5"), faults=[signal_at(2)])
    assert "model.layers: 5 -> 4" in refused(continued(source, corpus, run))
    assert load_settings(str(run / "config.yaml"), [f"run.dir={tmp_path / 'again'}"]).model.layers == 5
    train(continued(source, corpus, run, "model.layers=5"))
    assert load_file(run / "export/model.safetensors")["bert.encoder.layer.4.output.dense.weight"].abs().max() > 0


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory, text_file, documents, tokenizer):
    folder = tmp_path_factory.mktemp("vocabularies")
    found = {"wordpiece": tokenizer, "unigram": XLMRobertaTokenizer().train_new_from_iterator(documents, 500)}
    for name, kind, size in (("larger", "wordpiece", 900), ("bpe", "bpe", 500)):
        found[name] = load_tokenizer(str(api.train_tokenizer(text_file, folder / name, kind=kind, vocab_size=size)))
    return found


@pytest.mark.parametrize("old", ["wordpiece", "bpe", "unigram"])
@pytest.mark.parametrize("new", ["larger", "bpe", "unigram"])
def test_the_pieces_of_a_new_vocabulary_spell_the_same_text(vocabularies, old, new):
    old, new = vocabularies[old], vocabularies[new]
    pieces, text = pieces_of_vocabulary(old, new), " the function returns another dictionary object"
    spelt = [piece for token in new(text, add_special_tokens=False).input_ids for piece in pieces[token]]
    assert "".join(old.decode(spelt).split()) == "".join(text.split())
    assert pieces[new(" the").input_ids[1]] == old(" the").input_ids[1:-1]
    for punctuated in (" the-the", " the),"):
        spelt = [piece for token in new(punctuated, add_special_tokens=False).input_ids for piece in pieces[token]]
        assert not {"##-", "##)", "##,", "Ġ-", "▁-"}.intersection(old.convert_ids_to_tokens(spelt))
    assert [pieces[one] for one in (new.mask_token_id, new.cls_token_id)] == [[old.mask_token_id], [old.cls_token_id]]


def test_a_new_vocabulary_keeps_shared_rows_and_averages_the_others(tmp_path, vocabularies, documents):
    old, new = vocabularies["wordpiece"], vocabularies["larger"]
    source, corpus = save_random(tmp_path / "source", old), prepare(tmp_path, documents[:50], new)
    weights, (remark,) = imported(source, corpus, "model.new_vocabulary=true")
    saved = load_file(source / "model.safetensors")
    assert "The 500 tokens of" in remark and "the corpus's 900" in remark
    words = [token for token in new.get_vocab() if token.isalpha()]
    assert 0 < sum(word in old.get_vocab() for word in words) < len(words)
    for ours, theirs in ((TOKENS, "bert.embeddings.word_embeddings.weight"), (OUTPUT_BIAS, "cls.predictions.bias")):
        expected = torch.stack([saved[theirs][old(word).input_ids[1:-1]].mean(dim=0) for word in words])
        torch.testing.assert_close(weights[ours][new.convert_tokens_to_ids(words)], expected)


def test_a_roberta_keeps_its_positions_under_a_vocabulary_with_another_padding_id(tmp_path, vocabularies, corpus):
    source = save_random(tmp_path / "source", vocabularies["unigram"], "XLMRobertaForMaskedLM", pad_token_id=1)
    train(continued(source, corpus, tmp_path / "run", "model.new_vocabulary=true train.steps=0"))
    exported, original = map(AutoModelForMaskedLM.from_pretrained, (tmp_path / "run/export", source))
    ids = AutoTokenizer.from_pretrained(tmp_path / "run/export")("the of the", return_tensors="pt").input_ids
    old_ids = vocabularies["unigram"]("the of the", return_tensors="pt").input_ids
    torch.testing.assert_close(exported.base_model(ids)[0], original.base_model(old_ids)[0])


def test_a_distilbert_takes_prompt_tuning(tmp_path, cli, tokenizer):
    source = save_random(tmp_path / "source", tokenizer, "DistilBertForMaskedLM")
    rows = write_rows(tmp_path / "rows.jsonl", task_rows("classification", 20))
    assert "(prompt, " in tune(cli, source, rows, tmp_path / "tuned", "train.epochs=1 method.name=prompt")


def as_pickle(source, **extras):
    file = source / "model.safetensors"
    torch.save(load_file(file) | extras, file.with_name("pytorch_model.bin"))
    file.unlink()


def test_a_pickle_of_tensors_is_a_source_and_can_be_fine_tuned(tmp_path, cli, tokenizer, corpus):
    source = save_random(tmp_path / "source", tokenizer)
    expected = imported(source, corpus)[0]
    as_pickle(source)
    torch.testing.assert_close(imported(source, corpus)[0], expected, rtol=0, atol=0)
    rows = write_rows(tmp_path / "rows.jsonl", task_rows("classification", 20))
    tune(cli, source, rows, tmp_path / "tuned", "train.epochs=1")
    assert cli("fill-mask", source, "a [MASK]")[0] == 0
    weights = source / "pytorch_model.bin"
    weights.write_bytes(weights.read_bytes()[:5_000])
    status, output = cli("fill-mask", source, "a [MASK]")
    assert status == 1 and f"Cannot open {source}" in output


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_a_pickle_cannot_run_code(tmp_path, cli, tokenizer, corpus):
    source = save_random(tmp_path / "source", tokenizer)
    as_pickle(source, extra=MakesAFolder(tmp_path / "made"))
    with pytest.raises(UserError, match="could run code"):
        imported(source, corpus)
    rows = write_rows(tmp_path / "rows.jsonl", task_rows("classification", 20))
    for command in (["fill-mask", source, "[MASK]"], ["finetune", source, "--train", rows, "--out", tmp_path / "out"]):
        assert "could run code" in cli(*command)[1]
    assert not (tmp_path / "made").exists()
