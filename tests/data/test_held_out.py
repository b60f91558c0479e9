"""Which documents are held out, and how their overlap with training is found."""

import random
import string

import pytest
from support import prepare, stored, write_json_lines

from bertforge import api
from bertforge.data.corpus import open_corpus
from bertforge.data.prepare import held_out
from bertforge.data.settings import Source, TokenizerOptions
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.train import train_tokenizer


def unrelated(count, words=80, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(words)) for _ in range(count)]


def texts_of(corpus, split):
    return set(corpus.tokenizer().decode_batch(stored(corpus, split)))


def test_two_tokenizers_and_any_order_hold_out_the_same_documents(tmp_path, tokenizer):
    texts = unrelated(200)
    source = Source((write_json_lines(tmp_path / "a.jsonl", texts),))
    train_tokenizer(source, tmp_path / "bpe", TokenizerOptions(400, "bpe"))
    first = prepare(tmp_path / "a", texts, tokenizer, held_out_fraction=0.1)
    bpe = load_tokenizer(str(tmp_path / "bpe"))
    second = prepare(tmp_path / "b", texts[::-1], bpe, held_out_fraction=0.1, part_bytes=3_000)
    assert texts_of(first, "held_out") == texts_of(second, "held_out") and 10 < len(stored(first, "held_out")) < 30
    assert first.manifest.held_out_overlap.before == 0


def test_only_the_default_is_bounded(tmp_path, monkeypatch, tokenizer):
    monkeypatch.setattr(held_out, "HELD_OUT_CHARACTERS", 59 * 40 - 1)
    texts = unrelated(8_000, words=10)
    default = texts_of(prepare(tmp_path / "a", texts, tokenizer, part_bytes=20_000), "held_out")
    asked = texts_of(prepare(tmp_path / "b", texts, tokenizer, held_out_fraction=0.01), "held_out")
    assert len(default) == 40 and default < asked and 55 < len(asked) < 105


@pytest.mark.parametrize(
    "copy",
    [
        lambda text: f"{text} see also",
        lambda text: text[:200] + "typo" + text[200:],
        lambda text: f"{text[90:]} {text[:89]}",
    ],
    ids=["footer", "edit", "reordered"],
)
@pytest.mark.parametrize("fraction", [0.3, None])
def test_a_held_out_document_with_a_near_copy_in_training_is_trained_on(tmp_path, tokenizer, copy, fraction):
    copied, unique = unrelated(60), unrelated(20, seed=1)
    corpus = prepare(tmp_path, [*copied, *map(copy, copied), *unique], tokenizer, held_out_fraction=fraction)
    held, overlap = texts_of(corpus, "held_out"), corpus.manifest.held_out_overlap
    assert held and all((text in held) == (copy(text) in held) for text in copied)
    assert corpus.manifest.documents == 140 and overlap.after == 0
    assert not fraction or (overlap.dropped > 15 and 0.3 < overlap.before < 0.8)


def test_a_document_with_most_of_the_text_is_never_held_out(tmp_path, tokenizer):
    for seed in range(3):
        corpus = prepare(tmp_path / str(seed), ["title", *unrelated(1, 500, seed)], tokenizer, held_out_fraction=0.4)
        assert texts_of(corpus, "held_out") == {"title"}


def test_copies_of_some_files_of_a_folder_are_kept_out_of_training(tmp_path, tokenizer_dir):
    texts = unrelated(25, words=20)
    for folder, count in (("all", 25), ("mine", 3)):
        (tmp_path / folder).mkdir()
        for number, text in enumerate(texts[:count]):
            (tmp_path / folder / f"{number}.txt").write_text(f"{text[:59]}\n{text[60:]}")
    out = api.prepare(tmp_path / "all", tokenizer_dir, tmp_path / "out", held_out=tmp_path / "mine", workers=1)
    assert [texts_of(open_corpus(out), split) for split in ("held_out", "train")] == [{*texts[:3]}, {*texts[3:]}]


def test_a_quotation_is_reported_and_its_document_stays(tmp_path, tokenizer):
    (quotation,) = unrelated(1, words=100, seed=1)
    corpus = prepare(tmp_path, [f"{text} {quotation}" for text in unrelated(50, 300)], tokenizer, held_out_fraction=0.3)
    overlap = corpus.manifest.held_out_overlap
    assert overlap.dropped == 0 and overlap.before == overlap.after == pytest.approx(0.25, abs=0.08)


def test_a_corpus_of_near_copies_keeps_a_held_out_set_and_says_that_it_is_optimistic(tmp_path, cli, tokenizer_dir):
    text = write_json_lines(tmp_path / "a.jsonl", [f"{unrelated(1)[0]} {number}" for number in range(50)])
    status, output = cli("prepare", text, "--tokenizer", tokenizer_dir, "--out", tmp_path / "out", "--workers=1")
    assert status == 0 and "too optimistic" in output and stored(open_corpus(tmp_path / "out"), "held_out")


def test_the_users_own_files_are_held_out_and_kept_out_of_training(tmp_path, cli, tokenizer_dir):
    texts, own = unrelated(30), unrelated(5, seed=1)
    (data := tmp_path / "data").mkdir()
    quoting = f"{texts[0]} {own[4]}"
    write_json_lines(data / "a.jsonl", [own[0], own[1].upper().replace(" ", "，\n"), quoting, *texts[1:]])
    first, second = write_json_lines(data / "b.jsonl", own[:3]), write_json_lines(tmp_path / "c.jsonl", own[3:])
    command = "prepare", "--tokenizer", tokenizer_dir, "--out", tmp_path / "out", "--workers=1", "--held-out", first
    assert "nothing is left to train on" in cli(*command, first)[1]
    status, output = cli(*command, data, "--held-out", second)
    corpus = open_corpus(tmp_path / "out")
    assert status == 0 and "Read 37 documents: 34 kept, 0 empty, 3 duplicate" in output and "dropping 1 doc" in output
    assert texts_of(corpus, "held_out") == set(own[:4]) and texts_of(corpus, "train") == {quoting, *texts[1:]}
