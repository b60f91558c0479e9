import json
import os
import shutil

import pyarrow as pa
import pytest
from support import flip_a_byte, prepare, stored, write_json_lines
from transformers import AutoTokenizer

from bertforge.common.errors import UserError
from bertforge.data.corpus import open_corpus
from bertforge.data.settings import Source, TokenizerOptions
from bertforge.data.tokenizer import train
from bertforge.data.tokenizer.load import describe, load_tokenizer


def test_transformers_reads_the_tokenizer_as_cased_with_chinese_split(tmp_path):
    source = Source((write_json_lines(tmp_path / "text.jsonl", ["Café café 北京是首都"] * 5),))
    train.train_tokenizer(source, tmp_path / "cased", TokenizerOptions(300))
    train.train_tokenizer(source, tmp_path / "uncased", TokenizerOptions(300, lowercase=True, strip_accents=True))
    cased, uncased = (AutoTokenizer.from_pretrained(tmp_path / name) for name in ("cased", "uncased"))
    assert cased("Café café 北京").tokens() == ["[CLS]", "Café", "café", "北", "京", "[SEP]"]
    assert uncased.tokenize("Café") == ["cafe"]
    assert len(cased.all_special_ids) == len(describe(cased).special) == 5


def test_the_same_text_gives_the_same_vocabulary(tmp_path, text_file, tokenizer):
    train.train_tokenizer(Source((text_file,)), tmp_path, TokenizerOptions(500))
    assert describe(load_tokenizer(str(tmp_path))) == describe(tokenizer)
    assert len(tokenizer) == 500


def test_the_training_sample_is_bounded_and_reaches_the_end_of_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "SAMPLE_CHARACTERS", 2_000)
    texts = [f"{word} {number}" for word in ("early", "late") for number in range(2_000)]
    size = train.train_tokenizer(
        Source((write_json_lines(tmp_path / "a.jsonl", texts),)), tmp_path / "out", TokenizerOptions(5_000)
    ).size
    assert size < 500
    assert load_tokenizer(str(tmp_path / "out")).tokenize("early late") == ["early", "late"]


def test_plain_pyarrow_finds_every_document_once(corpus, documents, tokenizer):
    expected = [tuple(ids) for ids in tokenizer(documents, add_special_tokens=False)["input_ids"]]
    assert sorted(stored(corpus, "train") + stored(corpus, "held_out")) == sorted(expected)
    assert (corpus.manifest.documents, corpus.manifest.tokens) == (len(expected), sum(map(len, expected)))
    assert len(corpus.manifest.splits["train"]) > 1
    assert 10 < corpus.manifest.count_documents("held_out") < 60


def test_a_long_document_stays_whole_even_if_the_tokenizer_truncates(tmp_path, tokenizer_dir):
    tokenizer = load_tokenizer(str(tokenizer_dir))
    tokenizer.backend_tokenizer.enable_truncation(16)
    corpus = prepare(tmp_path, ["a " * 5_000], tokenizer, held_out_fraction=0, shard_tokens=100)
    assert [len(ids) for ids in stored(corpus, "train")] == [5_000]


def test_special_tokens_in_the_text_stay_text(tmp_path, tokenizer):
    corpus = prepare(tmp_path, ["a [SEP] b [MASK] c [PAD]"], tokenizer, held_out_fraction=0)
    assert set(stored(corpus, "train")[0]).isdisjoint(tokenizer.all_special_ids)


def test_a_small_corpus_holds_a_document_out(tmp_path, documents, tokenizer):
    corpus = prepare(tmp_path, documents[:3] * 4, tokenizer)
    assert len(stored(corpus, "held_out")) == 1
    assert set(stored(corpus, "held_out")).isdisjoint(stored(corpus, "train"))


@pytest.mark.parametrize(
    ("texts", "message"), [(["one"], "--held-out 0"), (["ऋ", "ॠ"], "loses 100.0% of the characters"), ([], "no text")]
)
def test_a_failed_prepare_leaves_no_corpus(tmp_path, tokenizer, texts, message):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, texts, tokenizer)
    assert not (tmp_path / "corpus").exists()


def test_an_existing_folder_is_not_overwritten(tmp_path, documents, tokenizer):
    first = prepare(tmp_path, documents[:5], tokenizer)
    with pytest.raises(UserError, match="already exists"):
        prepare(tmp_path, documents[5:9], tokenizer)
    assert open_corpus(first.path) == first


@pytest.mark.parametrize("name", ["train-00001.arrow", "tokenizer/tokenizer.json"])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_damage_is_found(tmp_path, corpus, name, damage):
    copy = open_corpus(shutil.copytree(corpus.path, tmp_path / "copy"))
    copy.verify()
    damage(copy.path / name)
    with pytest.raises(UserError, match=name):
        copy.verify()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        open_corpus(tmp_path)


def test_a_truncated_shard_is_found_without_its_checksum(tmp_path, corpus):
    copy = open_corpus(shutil.copytree(corpus.path, tmp_path / "copy"))
    os.truncate(copy.path / "train-00001.arrow", 100)
    with pytest.raises(UserError, match="train-00001"):
        copy.verify(0)


def test_a_reader_finds_any_changed_byte_of_a_page_that_it_reads(tmp_path, corpus):
    copy = open_corpus(shutil.copytree(corpus.path, tmp_path / "copy"))
    shard = copy.manifest.splits["train"][0]
    path, expected = copy.path / shard.file, pa.ipc.open_stream(corpus.path / shard.file).read_next_batch()

    def read():
        reader = copy.reader(shard)
        flags = reader.flags(reader.layout.sentence_starts, 3, shard.tokens)
        return reader.offsets(0, 10**6).tolist(), reader.tokens(0, shard.tokens).tolist(), flags.tolist()

    ids, content = expected["input_ids"], path.read_bytes()
    assert read() == (
        ids.offsets.to_pylist(),
        ids.values.to_pylist(),
        expected["sentence_starts"].values.to_pylist()[3:],
    )
    for at in range(0, len(content) - 100, 997):
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        with pytest.raises(UserError, match=f"{shard.file} does not match"):
            read()
    path.write_bytes(content)
    flip_a_byte(copy.checksums_of(shard))
    with pytest.raises(UserError, match="Remove that checksum file"):
        read()
    copy.checksums_of(shard).unlink()
    assert read()[1] == ids.values.to_pylist()
