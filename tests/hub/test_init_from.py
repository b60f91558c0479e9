"""model.init_from, compared with the `transformers` classes."""

import json
import shutil
import signal
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from source_support import continued, imported, save_random
from support import assert_identical_runs, attempt, metrics, on_ranks, prepare, refused, signal_at, train
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, BertTokenizer
from transformers.utils import cached_file

from bertforge.common.errors import UserError
from bertforge.data.stream.mixture import Mixture
from bertforge.data.tokenizer.added_tokens import with_added_tokens
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.hub.init_from import import_source
from bertforge.launcher.checks import Plan, examine
from bertforge.model.heads import PretrainingModel
from bertforge.model.resizing import extended
from bertforge.model.to_hf import OUTPUT_BIAS, POSITIONS, TOKENS
from bertforge.recipes.loader import load_settings

CLASSES = (
    "BertForPreTraining MegatronBertForPreTraining ModernBertForMaskedLM RobertaForMaskedLM XLMRobertaForMaskedLM "
    "CamembertForMaskedLM DistilBertForMaskedLM"
)


def assert_round_trip(source, corpus, run_dir, texts):
    settings = continued(source, corpus, run_dir, "train.steps=0")
    ours = PretrainingModel(settings.model, corpus.manifest.tokenizer.size).eval()
    ours.load_state_dict(import_source(settings, Mixture.of(corpus))[0])
    hf_model, tokenizer = AutoModelForMaskedLM.from_pretrained(source), load_tokenizer(str(source))
    sequences = [torch.tensor(tokenizer(text)["input_ids"][:150]) for text in texts]
    assert len(sequences[0]) == 150  # longer than the local attention window
    states = []
    for module in (ours.encoder.embeddings, *ours.encoder.layers[:-1], ours.encoder):
        module.register_forward_hook(lambda module, inputs, output: states.append(output))
    with torch.no_grad():
        positions = torch.cat([torch.arange(len(sequence)) for sequence in sequences])
        logits = ours.token_logits(ours.encoder(torch.cat(sequences)[None], positions[None]))[..., : ours.vocab_size]
        alone = [hf_model(sequence[None], output_hidden_states=True) for sequence in sequences]
    layers = zip(*((*output.hidden_states, output.logits) for output in alone), strict=True)
    for packed, parts in zip((*states, logits), layers, strict=True):
        expected = torch.cat(parts, dim=1)
        assert (packed - expected).norm() < 1e-4 * expected.norm()

    train(settings)
    before, after = (
        load_file(cached_file(str(folder), "model.safetensors")) for folder in (source, run_dir / "export")
    )
    before, after = (
        {name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor for name, tensor in tensors.items()}
        for tensors in (before, after)
    )
    before.pop("roberta.embeddings.position_ids", None)  # a constant buffer, not a weight
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert AutoConfig.from_pretrained(run_dir / "export").model_type == hf_model.config.model_type


@pytest.mark.parametrize("name", CLASSES.split())
def test_a_random_model_matches_in_each_layer_and_exports_unchanged(tmp_path, tokenizer, corpus, documents, name):
    source = save_random(tmp_path / "source", tokenizer, name)
    assert_round_trip(source, corpus, tmp_path / "run", [" ".join(documents[:9]), "Return a list."])
    assert json.loads((tmp_path / "run/export/config.json").read_text())["architectures"] == [name]


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-chinese",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "answerdotai/ModernBERT-base",
    ],
)
def test_a_public_model_matches_in_each_layer_and_exports_unchanged(tmp_path, documents, name):
    corpus = prepare(tmp_path / "text", documents[:20], load_tokenizer(name))
    assert_round_trip(name, corpus, tmp_path / "run", [" ".join(documents[:9]), "北京是中国的首都。"])
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def source(tmp_path_factory, tokenizer):
    return save_random(tmp_path_factory.mktemp("source"), tokenizer)


def test_a_run_starts_at_its_sources_loss_and_resumes_without_it(tmp_path, corpus, source, cli):
    copy = shutil.copytree(source, tmp_path / "source")
    train(continued(copy, corpus, tmp_path / "whole", "optimizer.lr=0.02"), ranks=2)
    evaluated = json.loads(cli("evaluate", copy, "--data", corpus.path, "--seq-len", 32, "--rows", 10, "--json")[1])
    scores = metrics(tmp_path / "whole", "eval_loss")
    assert scores[0] == pytest.approx(evaluated["mlm_loss"], abs=1e-4) and scores[6] < scores[0]

    settings = partial(continued, copy, corpus, tmp_path / "killed", "optimizer.lr=0.02")
    assert attempt(settings(), 2, [signal_at(2, signal.SIGKILL)]).status
    shutil.rmtree(copy)
    train(settings(), 2, [signal_at(3)])
    train(settings(), ranks=2)
    assert_identical_runs(tmp_path / "whole", tmp_path / "killed")
    branch = f"run.from={tmp_path / 'whole'} train.steps=7"
    assert "Branched" in train(continued(copy, corpus, tmp_path / "branch", branch))


def test_one_of_our_runs_at_any_step_is_a_source(corpus, reference):
    for suffix, step in (("", 12), ("@6", 6), ("/export", 12)):
        weights, remarks = imported(f"{reference}{suffix}", corpus)
        saved = load_file(reference / f"checkpoints/step-{step:08d}/weights.safetensors")
        torch.testing.assert_close(weights, saved, rtol=0, atol=0)
        assert not remarks


def test_missing_heads_and_spare_embeddings_are_announced(tmp_path, tokenizer, corpus):
    weights, remarks = imported(save_random(tmp_path, tokenizer, "BertModel", vocab_size=512), corpus)
    assert torch.equal(
        weights[TOKENS][:500], load_file(tmp_path / "model.safetensors")["embeddings.word_embeddings.weight"][:500]
    )
    notes = " ".join(remarks)
    assert "no masked-token head" in notes and "no next-sentence head" in notes and "12 embeddings" in notes
    assert "pooler" not in notes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bert.encoder.layer.1.output.dense.bias": None}, "lacks bert.encoder.layer.1.output.dense.bias"),
        ({"cls.predictions.transform.dense.bias": None}, "lacks cls.predictions.transform.dense.bias"),
        ({"classifier.bias": torch.zeros(2)}, "has classifier.bias"),
        ({"cls.predictions.decoder.weight": torch.zeros(500, 32)}, "decoder.weight of its own"),
        ({"bert.pooler.dense.bias": torch.zeros(3)}, "bert.pooler.dense.bias does not have the shape"),
        ({"bert.pooler.dense.bias": torch.full((32,), torch.nan)}, "not finite"),
    ],
)
def test_every_tensor_is_accounted_for(tmp_path, corpus, source, change, message):
    file = shutil.copytree(source, tmp_path / "source") / "model.safetensors"
    save_file({name: tensor for name, tensor in (load_file(file) | change).items() if tensor is not None}, file)
    with pytest.raises(UserError, match=message):
        imported(file.parent, corpus)


@pytest.mark.parametrize(
    ("name", "config", "changes", "message"),
    [
        ("BertForMaskedLM", {"hidden_act": "relu"}, "", "hidden_act=relu"),
        ("BertForMaskedLM", {"tie_word_embeddings": False}, "", "tie_word_embeddings=False"),
        ("BertForMaskedLM", {"vocab_size": 400}, "", "400 of its tokenizer's 500"),
        ("BertForMaskedLM", {}, "model.hidden=16", "has model.hidden=32"),
        ("BertForMaskedLM", {}, "model.max_positions=64", "has 160 positions"),
        ("ModernBertForMaskedLM", {"local_attention": 64}, "", "local_attention=64"),
        ("ModernBertForMaskedLM", {"global_attn_every_n_layers": 2}, "", "layer_types"),
        ("RobertaForMaskedLM", {}, "data.pair_task=nsp", "no head for data.pair_task"),
        ("ElectraForMaskedLM", {}, "", "of the type electra"),
    ],
)
def test_what_is_unsupported_is_refused(tmp_path, tokenizer, corpus, name, config, changes, message):
    with pytest.raises(UserError, match=message):
        imported(save_random(tmp_path, tokenizer, name, **config), corpus, changes)


def test_a_corpus_of_another_tokenizer_is_refused_by_the_doctor_and_the_run(tmp_path, source, documents):
    corpus = prepare(tmp_path, documents[:20], BertTokenizer.from_pretrained(source, do_lower_case=True))
    settings, command = continued(source, corpus, tmp_path / "run"), f"prepare TEXT... --tokenizer {source} --out"
    assert command in (output := refused(settings)) and "model.new_vocabulary=true" in output
    assert not (tmp_path / "run/config.yaml").exists()
    status, output = on_ranks(partial(examine, Plan(settings, None, None, True)), 1)
    assert status == 1 and "FAIL  source" in output and command in output


def test_the_continue_recipe(corpus, source):
    with pytest.raises(UserError, match=r"needs model\.init_from"):
        load_settings("continue", [])
    settings = load_settings("continue", [f"model.init_from={source}", f"data.corpus={corpus.path}"])
    assert (settings.model.dropout, settings.model.max_positions) == (0.1, 512)
    assert settings.train.steps == pytest.approx(3 * corpus.manifest.count_tokens("train") / (32 * 512), abs=1.5)
    assert load_settings("large", [f"model.init_from={source}"]).model.layers == 4


def test_added_tokens_start_from_their_pieces_and_export(tmp_path, tokenizer, source, documents):
    corpus = prepare(tmp_path, documents[:50], with_added_tokens(tokenizer, ["dictionary view", "coroutines"])[0])
    plain, _ = imported(source, prepare(tmp_path / "plain", documents[:5], tokenizer))
    grown, _ = imported(source, corpus)
    for name in (TOKENS, OUTPUT_BIAS):
        assert torch.equal(grown[name][:500], plain[name][:500])
        torch.testing.assert_close(grown[name][501], plain[name][tokenizer("coroutines").input_ids[1:-1]].mean(dim=0))
    train(continued(source, corpus, tmp_path / "run"))
    exported = AutoTokenizer.from_pretrained(tmp_path / "run/export")
    assert exported("dictionary view, coroutines").input_ids[1::2] == [500, 501]


@pytest.mark.parametrize(("name", "offset"), [("BertForPreTraining", 0), ("RobertaForMaskedLM", 1)])
def test_learned_positions_grow(tmp_path, tokenizer, corpus, name, offset):
    source = save_random(tmp_path / "source", tokenizer, name, max_position_embeddings=160 + offset)
    old = imported(source, corpus)[0][POSITIONS][offset:]
    first, second, third = imported(source, corpus, "data.seq_len=400")[0][POSITIONS][offset:].split(160)
    assert torch.equal(first, old) and len(third) == 80 and not torch.allclose(third, old[:80], atol=0.01)
    torch.testing.assert_close(second, 2 * old.mean(dim=0) - old)  # the phases are shifted by 180 degrees
    stretched = imported(source, corpus, "model.max_positions=319 model.extension=interpolate")[0][POSITIONS][offset:]
    torch.testing.assert_close((stretched[::2], stretched[1::2]), (old, (old[:-1] + old[1:]) / 2))

    train(continued(source, corpus, tmp_path / "run", "data.seq_len=400 train.steps=1"))
    assert AutoTokenizer.from_pretrained(tmp_path / "run/export").model_max_length == 400
    hf_model = AutoModelForMaskedLM.from_pretrained(tmp_path / "run/export")
    assert hf_model(torch.full((1, 400), 7)).logits.isfinite().all()


def test_positions_extended_in_stages_hold_no_copies():
    table = torch.randn(64, 32, generator=torch.Generator().manual_seed(0))
    for length in (128, 256, 512):
        table = extended(table, length, "keep")
    rows = torch.nn.functional.normalize(table - table.mean(dim=0))
    assert (rows @ rows.T).fill_diagonal_(0).max() < 0.95


def test_rotary_positions_grow_by_their_base_once(tmp_path, tokenizer, corpus):
    source = save_random(tmp_path / "source", tokenizer, "ModernBertForMaskedLM")
    settings = partial(continued, source, corpus, tmp_path / "run", "data.seq_len=640 train.steps=2")
    train(settings(), faults=[signal_at(1)])
    train(settings())
    rope = AutoConfig.from_pretrained(tmp_path / "run/export").rope_parameters
    bases = [rope[kind]["rope_theta"] for kind in ("full_attention", "sliding_attention")]
    assert bases == pytest.approx([5_000 * 4 ** (16 / 14), 300])
