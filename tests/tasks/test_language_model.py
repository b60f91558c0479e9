"""Minimal pairs, `compare` and the curves of a run, against plain loops over `transformers` models."""

import json
import random
import re

import pytest
import torch
from source_support import save_random
from support import events, metrics, small, train, write_json_lines
from task_support import write_rows
from transformers import AutoModelForMaskedLM

from bertforge import api
from bertforge.data.scoring.masked_words import Reader, masked_passages
from bertforge.data.scoring.pair_files import read_pairs
from bertforge.data.settings import Source
from bertforge.data.tokenizer.load import describe, document_backend, load_tokenizer


@pytest.fixture(scope="module")
def pairs(documents):
    rng, rows = random.Random(0), []
    for number, words in enumerate(document.split()[:6] for document in documents[:30]):
        bad = " ".join(rng.sample(words, len(words)) if number else words)
        rows.append({"sentence_good": " ".join(words), "sentence_bad": bad, "UID": "ab"[number % 2]})
    return rows


@torch.no_grad()
def nats_of(model, ids, hidden, index, mask_id):
    masked = torch.tensor([[mask_id if at in hidden else token for at, token in enumerate(ids)]])
    return -model(masked).logits[0, index].log_softmax(-1)[ids[index]].item()


def plain_outcomes(folder, pairs, hide_later_pieces=False):
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(folder), load_tokenizer(str(folder))

    def nats(text):
        ids, words = tokenizer(text).input_ids, tokenizer(text).word_ids()
        later = {at: [n for n in range(at, len(ids)) if words[n] == words[at]] for at in range(1, len(ids) - 1)}
        return sum(
            nats_of(model, ids, later[at] if hide_later_pieces else [at], at, tokenizer.mask_token_id) for at in later
        )

    return [nats(pair["sentence_good"]) < nats(pair["sentence_bad"]) for pair in pairs]


@pytest.mark.parametrize(
    ("name", "options"),
    [("BertForMaskedLM", []), ("ModernBertForMaskedLM", ["--hide-later-pieces"]), ("ElectraForMaskedLM", [])],
)
def test_minimal_pairs_are_scored_as_a_plain_loop_scores_them(tmp_path, cli, tokenizer, pairs, name, options):
    source, file = save_random(tmp_path / "source", tokenizer, name), write_rows(tmp_path / "a.jsonl", pairs)
    right = plain_outcomes(source, pairs, bool(options))
    kinds = {"a": sum(right[::2]) / 15, "b": sum(right[1::2]) / 15}
    scores = json.loads(cli("evaluate", source, "--data", file, "--json", *options)[1])
    assert scores == {"accuracy": sum(right) / 30, "pairs": 30, "kinds": kinds} and 0 < sum(right) < 30


def test_pairs_in_a_table_and_bad_pairs(tmp_path, cli, reference):
    (tmp_path / "a.csv").write_text("Pairs\n\nKind;Sentence good;Sentence_Bad\nverbs;It runs.;It run.\n;;\n")
    assert [pair[:3] for pair in read_pairs(Source.of(tmp_path / "a.csv"))] == [("It runs.", "It run.", "verbs")]
    assert "  verbs" in cli("evaluate", reference, "--data", tmp_path / "a.csv")[1]
    for row, message in [
        ({"sentence_good": "a"}, "needs both"),
        ({"sentence_good": "a " * 99, "sentence_bad": "b"}, "64 pos"),
    ]:
        status, output = cli("evaluate", reference, "--data", write_rows(tmp_path / "b.jsonl", [row]))
        assert status == 1 and "b.jsonl" in output and message in output


def test_a_run_charts_its_probe_and_each_corpus(tmp_path, corpus, other_corpus, pairs):
    probe, run = write_rows(tmp_path / "a.jsonl", pairs), tmp_path / "run"
    train(small(corpus, run, f"data.corpus={corpus.path}:1,{other_corpus.path}:1 eval.probe={probe}"), ranks=2)
    assert metrics(run, "eval_probe_accuracy")[12] == sum(plain_outcomes(run / "export", pairs)) / 30
    assert [step for step, _ in events(run, "eval/probe_accuracy")] == [4, 8, 12]
    for one in (corpus, other_corpus):
        alone = api.load(run).evaluate(one.path, rows=5)["mlm_loss"]
        assert events(run, f"eval/loss/{one.path.name}")[-1][1].simple_value == pytest.approx(alone, abs=1e-4)


def test_a_probe_needs_no_held_out_rows(tmp_path, corpus, pairs):
    settings = small(corpus, tmp_path / "run", f"eval.rows=0 eval.probe={write_rows(tmp_path / 'a.jsonl', pairs)}")
    train(settings)
    assert list(metrics(tmp_path / "run", "eval_probe_accuracy")) == [4, 8, 12]


@pytest.fixture(scope="module")
def rivals(tmp_path_factory, documents, tokenizer):
    folder = tmp_path_factory.mktemp("rivals")
    text = write_json_lines(folder / "a.jsonl", documents + [f"我们去了北京，看了{n}个地方。" for n in range(99)])
    bpe = load_tokenizer(str(api.train_tokenizer(text, folder / "bpe", kind="bpe", vocab_size=500)))
    return [save_random(folder / name, one) for name, one in (("first", tokenizer), ("second", bpe))]


def readers_of(folders):
    tokenizers = [load_tokenizer(str(folder)) for folder in folders]
    return [Reader(document_backend(one), describe(one), 160) for one in tokenizers]


def masked_texts(passage, readers):
    return [
        ["".join(reader.tokenizer.decode(ids[word.start : word.stop]).split()) for word in words]
        for (ids, words), reader in zip(passage.readings, readers, strict=True)
    ]


def test_every_tokenizer_masks_the_same_whole_words_and_none_that_is_unknown(rivals, documents):
    readers, texts = readers_of(rivals), [f"{text} ऋऋ 北京 (and so on)." for text in documents[:40]]
    passages = masked_passages(texts, readers, 10**6)
    assert len(passages) >= 40
    for passage in passages:
        first, second = masked_texts(passage, readers)
        assert first == second and all(word.isascii() and word in passage.text for word in first)
        assert all(len(ids) <= 160 for ids, _ in passage.readings)


def test_compare_agrees_with_a_plain_loop(tmp_path, cli, rivals, documents):
    text = write_json_lines(tmp_path / "a.jsonl", documents[:40])
    rows = json.loads(cli("compare", *rivals, "--data", text, "--words=60", "--json")[1])
    readers = readers_of(rivals)
    passages = masked_passages(documents[:40], readers, 60)
    for index, (row, folder) in enumerate(zip(rows, rivals, strict=True)):
        model, total = AutoModelForMaskedLM.from_pretrained(folder), 0
        for ids, words in (passage.readings[index] for passage in passages):
            for word in words:
                for piece, at in enumerate(word):
                    shown = {earlier for other in words if len(other) > piece for earlier in other[:piece]}
                    hidden = {one for other in words for one in other} - shown
                    total += nats_of(model, ids, hidden, at, readers[index].vocabulary.mask)
        assert row["model"] == str(folder) and row["parameters"] == model.num_parameters()
        assert row["interval"][0] < row["nats_per_word"] == pytest.approx(total / row["words"], abs=1e-3)
    assert rows[1]["difference"] == pytest.approx(rows[1]["nats_per_word"] - rows[0]["nats_per_word"])


def test_compare_takes_short_lines_and_says_how_much_it_leaves_out(tmp_path, cli, rivals):
    text = write_json_lines(tmp_path / "a.jsonl", [f"list{number} ऋऋ" for number in range(200)])
    status, output = cli("compare", *rivals, "--data", text)
    assert status == 0 and 35 < int(re.search(r"(\d+)% of the words are left out", output)[1]) < 65


def test_text_that_only_the_text_reader_accepts_is_still_scored(tmp_path, cli, reference, documents):
    rows = "".join(f"{text.replace(',', '').replace(chr(34), '')}\n" for text in documents[:20])
    (tmp_path / "a.csv").write_bytes(b"text\ncaf\xe9\n" + rows.encode())
    assert "mlm_loss" in cli("evaluate", reference, "--data", tmp_path / "a.csv", "--skip-bad", "--rows=4")[1]


def test_compare_puts_a_trained_model_ahead(cli, reference, rivals, text_file, corpus):
    assert api.compare([rivals[0], reference], text_file, words=200)[1]["difference_interval"][1] < 0
    assert "Lower is better" in cli("compare", rivals[0], reference, "--data", text_file, "--words=50")[1]
    assert "Give text files" in cli("compare", *rivals, "--data", corpus.path)[1]
