"""The `prepare` job: document counts, workers, job arrays, resuming after a kill, and text cleaning."""

import json
import subprocess
import sys

import datasets
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import prepare, small, stored, train, wait_until, write_json_lines

from bertforge.common.errors import UserError
from bertforge.data.corpus import open_corpus
from bertforge.data.prepare import duplicates
from bertforge.data.prepare.job import Workers, prepare_corpus, work_folder
from bertforge.data.readers import inputs
from bertforge.data.settings import Preparation, Source
from bertforge.data.tokenizer.load import load_tokenizer

SMALL_PARTS = Preparation(0.05, sentences=True, shard_tokens=10_000, part_bytes=5_000)


def test_the_report_accounts_for_every_document(tmp_path, cli, documents, tokenizer_dir):
    write_json_lines(tmp_path / "a.jsonl", [*documents[:20], "", "\u200b", documents[0], "ऋ ऋ ॠ " * 30])
    (tmp_path / "b.txt").write_bytes(documents[1].encode() + b"\ncaf\xe9\n")
    command = ["prepare", f"{tmp_path}/[ab].*", "--tokenizer", tokenizer_dir, "--out", tmp_path / "out", "--workers=1"]
    status, output = cli(*command)
    assert status == 1 and "b.txt, line 2" in output and not (tmp_path / "out").exists()
    status, output = cli(*command, "--skip-bad")
    assert status == 0 and "Read 26 documents: 21 kept, 2 empty, 2 duplicate, 1 skipped." in output
    assert "Skipped" in output and "b.txt, line 2" in output and "such as 'ऋ', 'ॠ'" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "b.txt", "out"]
    facts = json.loads(cli("inspect", tmp_path / "out", "--json")[1])
    assert (facts["documents"], facts["duplicate_documents"], sum(facts["length_histogram"])) == (21, 2, 21)
    assert "Skipped 1 documents" in cli("tokenizer", command[1], "--out", tmp_path / "own", "--skip-bad")[1]


@settings(max_examples=12)
@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), max_size=9), min_size=1, max_size=6))
def test_exactly_the_repeats_are_marked_however_many_buckets(tmp_path_factory, batches):
    flat = [digest for batch in batches for digest in batch]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duplicates, "SORTED_DOCUMENTS", 4)
        arrays = (np.array(batch, dtype=np.uint64).reshape(-1, 2) for batch in batches)
        marks = duplicates.mark_duplicates(arrays, len(flat), tmp_path_factory.mktemp("buckets"))
    assert list(marks.among(np.arange(len(flat)))) == [digest in flat[:index] for index, digest in enumerate(flat)]


@pytest.mark.parametrize(("workers", "tasks"), [(3, 1), (1, 2), (1, 5)])
def test_any_workers_tasks_and_files_give_the_same_corpus(
    tmp_path, monkeypatch, corpus, documents, tokenizer, workers, tasks
):
    monkeypatch.setattr(inputs, "GROUP_BYTES", 1)
    # Every file repeats documents of the others, which other tasks read.
    pieces = documents[:200], documents[100:450], documents[:9] + documents[400:]
    source = Source(tuple(write_json_lines(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate(pieces)))
    results = [
        prepare_corpus(source, tokenizer, tmp_path / "out", SMALL_PARTS, Workers(workers, task, tasks))
        for task in reversed(range(tasks))
    ]
    assert not any(results[:-1]) and results[-1].manifest.dropped.duplicate == 159
    assert results[-1].manifest.splits == corpus.manifest.splits  # checksums included
    assert tasks == 1 or prepare_corpus(source, tokenizer, tmp_path / "out", SMALL_PARTS, Workers(1, 0, tasks)) is None


def test_a_killed_job_resumes_without_redoing_parts(tmp_path, corpus, text_file, tokenizer, tokenizer_dir):
    program = f"""
import time
from pathlib import Path
from bertforge.data.prepare.job import prepare_corpus
from bertforge.data.settings import Preparation, Source
from bertforge.data.tokenizer.load import load_tokenizer
prepare_corpus(Source(({str(text_file)!r},)), load_tokenizer({str(tokenizer_dir)!r}), Path("out"), {SMALL_PARTS!r},
    on_progress=lambda stage, done, characters: characters > 50_000 and time.sleep(300))
"""
    out = tmp_path / "out"
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as job:
        wait_until(lambda: len(list(work_folder(out).glob("*/0*.arrow"))) >= 5)
        job.kill()
        job.stdout.read()  # ends only when the workers have ended too
    finished = {path: path.stat().st_ino for path in work_folder(out).glob("*/0*.arrow")}
    assert not out.exists()

    def check(stage, *progress):
        assert {path: path.stat().st_ino for path in finished} == finished

    prepared = prepare_corpus(Source((text_file,)), tokenizer, out, SMALL_PARTS, on_progress=check)
    assert prepared.manifest.splits == corpus.manifest.splits and not work_folder(out).exists()


def test_parts_of_a_file_that_has_changed_are_not_used(tmp_path, documents, tokenizer):
    with pytest.raises(UserError, match="--held-out 0"):
        prepare(tmp_path, ["one"], tokenizer)
    assert prepare(tmp_path, documents[:9], tokenizer).manifest.documents == 9


def test_shards_open_in_the_datasets_library(corpus):
    shard = datasets.Dataset.from_file(str(corpus.path / "train-00000.arrow"))
    assert tuple(shard[0]["input_ids"]) == stored(corpus, "train")[0] and shard[0]["sentence_starts"][0]


def test_sentences_in_both_languages(tmp_path, cli):
    sentences = [
        "Dr. Smith left the U.S. in 1999.",
        'He said "Go home."',
        "Did he?",
        "我们去了北京。",
        "他说：“你好！”",
        "然后走了",
    ]
    text = " ".join(sentences[:3]) + " " + "".join(sentences[3:])
    long_text = "这是一个句子。" * 2_000
    cli("tokenizer", write_json_lines(tmp_path / "a.jsonl", [text, long_text]), "--out", tmp_path / "tokenizer")
    tokenizer = load_tokenizer(str(tmp_path / "tokenizer"))
    flags, long_flags = stored(
        prepare(tmp_path, [text, long_text], tokenizer, held_out_fraction=0, sentences=True), "train", "sentence_starts"
    )
    assert list(flags) == [not index for sentence in sentences for index in range(len(tokenizer.tokenize(sentence)))]
    assert long_flags == (True, *[False] * 6) * 2_000


def test_cleaning_follows_the_tokenizer_into_the_corpus_the_card_and_predictions(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_json_lines(tmp_path / "a.jsonl", [f"這臺電腦 ＡＢ {n}。" for n in range(50)] + ["这台电脑 AB 0。"])
    cli("tokenizer", "a.jsonl", "--out=tokenizer", "--normalize=nfkc", "--simplified")
    vocabulary = load_tokenizer("tokenizer").get_vocab()
    assert "电" in vocabulary and "電" not in vocabulary and "Ａ" not in vocabulary
    assert "--normalize" in cli("prepare", "a.jsonl", "--tokenizer=tokenizer", "--out=corpus", "--normalize=NFC")[1]
    assert "1 duplicate" in cli("prepare", "a.jsonl", "--tokenizer=tokenizer", "--out=corpus", "--workers=1")[1]
    corpus = open_corpus(tmp_path / "corpus")
    assert corpus.manifest.unknown_tokens == 0

    train(small(corpus, tmp_path / "run", "train.steps=8"))
    card = (tmp_path / "run/export/README.md").read_text()
    assert "NFKC" in card and "Simplified" in card
    for model in ("run", "run/export"):
        guesses = {cli("fill-mask", model, text)[1].partition("\n")[2] for text in ("這臺[MASK]腦Ａ", "这台[MASK]脑A")}
        assert len(guesses) == 1 and "mask 1" in guesses.pop()
