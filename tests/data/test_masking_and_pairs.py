"""Whole-word masking, span masking and sentence pairs, with tokenizers of each family."""

import json
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import rjieba
import torch
from support import (
    assert_identical_runs,
    metrics,
    prepare,
    refused,
    rows_of,
    signal_at,
    small,
    small_overrides,
    stored,
    train,
    unmasked,
    write_json_lines,
)
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForPreTraining, BertTokenizer, PreTrainedTokenizerFast

from bertforge.common.errors import UserError
from bertforge.data.settings import DataSettings, Source, TokenizerOptions
from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.stream.mixture import Mixture
from bertforge.data.stream.rows import Rows
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.train import train_tokenizer
from bertforge.recipes.loader import load_settings

CHINESE_WORDS = ["我们", "今天", "北京", "大学", "学习", "人工智能", "的", "图书馆", "在", "计算机", "，", "。"]


def other_family(family, texts, fillers=0):
    """Train a BPE or Unigram tokenizer whose special tokens come last, after `fillers` unused ids."""
    if family == "byte-level BPE":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        trainer = trainers.BpeTrainer(vocab_size=270, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    else:
        backend = Tokenizer(models.Unigram())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        trainer = trainers.UnigramTrainer(vocab_size=60, unk_token="<unk>", special_tokens=["<unk>"])
    backend.train_from_iterator(texts, trainer)
    backend.add_tokens([f"<filler{number}>" for number in range(fillers)])
    roles = {f"{role}_token": f"<{role}>" for role in ("mask", "sep", "pad", "cls")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def sentences_of(words, joiner, documents, length):
    choose = np.random.default_rng(0).choice
    return [joiner.join(choose(words, length)) for _ in range(documents)]


def targets_by_document(corpus, tokenizer, texts, masking):
    """For each sequence that is a whole document, yield its text, its tokens' offsets, and which tokens are targets."""
    known = {tuple(tokenizer(text, add_special_tokens=False).input_ids): text for text in texts}
    rows = rows_of(corpus, 256, masking=masking)
    batch = rows.batch(range(3 * rows.per_epoch), 0.3)
    chosen = torch.zeros_like(batch.input_ids).scatter(1, batch.targets, (batch.labels != NO_LABEL).long()).flatten()
    cuts = (batch.positions.flatten() == 0).nonzero().flatten()
    for ids, flags in zip(unmasked(batch).flatten().tensor_split(cuts), chosen.tensor_split(cuts), strict=True):
        if text := known.get(tuple(ids[1:-1].tolist())):
            spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
            yield text, spans, flags[1:-1].tolist()


def assert_masked_by_word(found, cut):
    """Check that each word is masked entirely or not at all, and independently of its neighbours."""
    masked, neighbours = [], []
    for text, spans, flags in found:
        word_is_masked, offset = [], 0
        for word in cut(text):
            offset = text.index(word, offset)
            pieces = [
                flag
                for (start, end), flag in zip(spans, flags, strict=True)
                if start < offset + len(word) and end > offset
            ]
            assert len(set(pieces)) == 1, (text, word)
            word_is_masked.append(pieces[0])
            masked += [len(pieces)] * pieces[0]
            offset += len(word)
        neighbours += [after for before, after in pairwise(word_is_masked) if before]
    assert len(masked) > 200 and max(masked) > 2 and np.mean(neighbours) < 0.45


@pytest.mark.parametrize("family", ["WordPiece", "byte-level BPE", "Unigram"])
def test_whole_words_are_masked_together(tmp_path, documents, tokenizer, family):
    texts = sentences_of([word for word in " ".join(documents[:30]).lower().split() if word.isalpha()], " ", 60, 8)
    tokenizer = tokenizer if family == "WordPiece" else other_family(family, texts)
    corpus = prepare(tmp_path, texts, tokenizer)
    assert_masked_by_word(targets_by_document(corpus, tokenizer, texts, "word"), str.split)


@pytest.mark.parametrize("family", ["WordPiece", "byte-level BPE"])
def test_chinese_word_masking_follows_the_segmenter(tmp_path, family):
    texts = sentences_of(CHINESE_WORDS, "", 60, 8)
    train_tokenizer(
        Source((write_json_lines(tmp_path / "a.jsonl", texts),)), tmp_path / "tokenizer", TokenizerOptions(300)
    )
    tokenizer = load_tokenizer(str(tmp_path / "tokenizer")) if family == "WordPiece" else other_family(family, ["a"])
    corpus = prepare(tmp_path / "marked", texts, tokenizer, chinese_words=True)
    assert_masked_by_word(targets_by_document(corpus, tokenizer, texts, "word"), rjieba.cut)
    with pytest.raises(UserError, match="--chinese-words"):
        prepare(tmp_path / "plain", texts, tokenizer).require_compatible(DataSettings(masking="word"))


def test_ids_past_16_bits_and_special_ids_anywhere(tmp_path):
    texts = sentences_of(["some", "plain", "words", "<filler69999>"], " ", 20, 30)
    tokenizer = other_family("Unigram", texts, fillers=70_000)
    corpus = prepare(tmp_path, texts, tokenizer, held_out_fraction=0)
    assert stored(corpus, "train") == [tuple(ids) for ids in tokenizer(texts, add_special_tokens=False).input_ids]
    batch = rows_of(corpus, 32).batch(range(9))
    assert batch.input_ids[0, 0] == tokenizer.cls_token_id > 2**16 and tokenizer.mask_token_id in batch.input_ids


@pytest.mark.parametrize(("masking", "shortest", "longest"), [("token", 1, 1.3), ("word", 1.5, 2.6), ("span", 3.5, 9)])
def test_the_mask_rate_the_corruption_types_and_the_length_of_masked_spans(corpus, masking, shortest, longest):
    ids, batch = corpus.manifest.tokenizer, rows_of(corpus, 128, masking=masking).batch(range(4_000), 0.15)
    used = batch.labels != NO_LABEL
    labels, shown = batch.labels[used], batch.input_ids.gather(1, batch.targets)[used]
    ordinary = ~torch.isin(unmasked(batch), torch.tensor(ids.special))
    assert len(labels) / ordinary.sum() == pytest.approx(0.15, abs=0.002)
    assert [(shown == ids.mask).float().mean(), (shown == labels).float().mean()] == pytest.approx(
        [0.8, 0.1], abs=0.015
    )
    chosen = torch.zeros_like(ordinary).scatter(1, batch.targets, used)
    assert shortest < len(labels) / (chosen[:, 1:] & ~chosen[:, :-1]).sum() < longest and not (chosen & ~ordinary).any()


@pytest.fixture(scope="module", params=[(2, 6), (20, 60)], ids=["short documents", "long documents"])
def numbered(request, tmp_path_factory):
    """A corpus in which every word occurs once, so that a token's id identifies where it came from."""
    rng, count, texts, sentence_starts, document_of = np.random.default_rng(0), 6, [], set(), {}
    while count < 40_000:
        sentences = []
        for length in rng.integers(4, 25, rng.integers(*request.param)):
            sentence_starts.add(count)
            document_of |= dict.fromkeys(range(count, count + length), len(texts))
            sentences.append(" ".join(f"W{number}" for number in range(count, count + length)) + "!")
            count += length
        texts.append(" ".join(sentences))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "!", *(f"W{number}" for number in range(6, count))]
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(words)}, do_lower_case=False)
    corpus = prepare(
        tmp_path_factory.mktemp("numbered"), texts, tokenizer, held_out_fraction=0, sentences=True, shard_tokens=9_000
    )
    return corpus, sentence_starts, document_of


def pairs_in(batch):
    tokens = unmasked(batch).tolist()
    for row, slot in (batch.pair_labels != NO_LABEL).nonzero().tolist():
        start = int(batch.pair_places[row, slot])
        middle = tokens[row].index(3, start)
        end = tokens[row].index(3, middle + 1)
        assert tokens[row][start] == 2 and batch.positions[row, start : end + 1].tolist() == list(
            range(end + 1 - start)
        )
        assert batch.segments[row, start : end + 1].tolist() == [0] * (middle + 1 - start) + [1] * (end - middle)
        yield tokens[row][start + 1 : middle], tokens[row][middle + 1 : end], int(batch.pair_labels[row, slot])


@pytest.mark.parametrize("task", ["nsp", "sop"])
def test_pairs_meet_at_sentence_boundaries_and_their_shape_does_not_leak_the_label(numbered, task):
    corpus, sentence_starts, document_of = numbered
    rows = rows_of(corpus, 128, pair_task=task)
    batch = rows.batch(range(12 * rows.per_epoch))
    cues, labels = [], []
    for first, second, label in pairs_in(batch):
        assert first[-1] == 5 and second[0] in sentence_starts
        sources = [{document_of[token] for token in half if token != 5} for half in (first, second)]
        assert len(sources[0]) == len(sources[1]) == 1 and (sources[0] != sources[1]) == (label and task == "nsp")
        if label == 0:
            assert second[0] == first[-2] + 1
        elif task == "sop":
            assert max(second) < min(token for token in first if token != 5)
        whole = first[0] in sentence_starts, second[-1] == 5
        cues.append(
            (len(first), len(second), len(first) - len(second), len(first) + len(second), *whole, whole[0] - whole[1])
        )
        labels.append(label)
    labels = np.array(labels)
    assert len(labels) > 0.9 * len(batch.labels) and labels.mean() == pytest.approx(0.5, abs=0.03)
    for cue in np.array(cues).T:
        assert max(abs(((cue <= limit) == labels).mean() - 0.5) for limit in np.unique(cue)) < 0.06
    assert batch.lengths.sum() > 0.98 * batch.input_ids.numel()
    assert batch.segments.sum() == sum(len(second) + 1 for _, second, _ in pairs_in(batch))


def test_a_run_with_pairs_is_the_same_on_any_layout_resumes_and_exports_its_head(tmp_path, corpus, cli):
    changes = "model.arch=bert data.pair_task=nsp data.masking=span eval.rows=40"
    train(small(corpus, tmp_path / "whole", changes))
    train(small(corpus, tmp_path / "resumed", changes), faults=[signal_at(5)])
    train(small(corpus, tmp_path / "resumed", changes))
    assert_identical_runs(tmp_path / "whole", tmp_path / "resumed")
    train(small(corpus, tmp_path / "shared", changes + " train.micro_batch=1 data.workers=2"), ranks=2)
    for field in ("loss", "pair_loss", "pair_accuracy", "eval_pair_loss", "grad_norm"):
        assert metrics(tmp_path / "shared", field) == pytest.approx(metrics(tmp_path / "whole", field), abs=1e-4)

    hf_model = AutoModelForPreTraining.from_pretrained(tmp_path / "whole/export")
    batch, losses = Rows.held_out(Mixture.of(corpus), 32, "nsp").batch(range(40)), []
    for row, slot in (batch.pair_labels != NO_LABEL).nonzero().tolist():
        sequence = (batch.positions[row] == 0).cumsum(0)
        own = sequence == sequence[batch.pair_places[row, slot]]
        logits = hf_model(batch.input_ids[row, own][None], token_type_ids=batch.segments[row, own][None])
        losses.append(-logits.seq_relationship_logits.log_softmax(1)[0, batch.pair_labels[row, slot]].item())
    assert np.mean(losses) == pytest.approx(metrics(tmp_path / "whole", "eval_pair_loss")[12], abs=1e-5)

    branch = f"model.arch=bert run.from={tmp_path / 'whole'} train.steps=14"
    assert "Branched" in train(small(corpus, tmp_path / "without", branch))


def test_what_cannot_give_pairs_is_refused(tmp_path, other_corpus, tokenizer):
    with pytest.raises(UserError, match="modern has no segments"):
        load_settings("base", ["data.pair_task=sop"])
    assert "--sentences" in refused(small(other_corpus, tmp_path / "run", "model.arch=bert data.pair_task=nsp"))
    lines = prepare(tmp_path, [f"Sentence {number}." for number in range(30)], tokenizer, sentences=True)
    with pytest.raises(UserError, match="--text-unit block"):
        lines.require_compatible(DataSettings(pair_task="nsp"))


def record_step_3(path, ranks):
    from bertforge.train.engine.engine import Engine

    accumulate = Engine.accumulate

    def recording(engine, batch, step):
        if step == 3:
            path.write_text(json.dumps({name: field.tolist() for name, field in batch._asdict().items()}))
        return accumulate(engine, batch, step)

    Engine.accumulate = recording


def test_inspect_shows_the_exact_batch_of_a_step(tmp_path, corpus, cli):
    changes = "model.arch=bert data.pair_task=sop data.masking=word data.final_mask_rate=0.1"
    changes += " data.seq_len=64 train.global_batch=60 train.first_batch=3 train.steps=4 train.batch_ramp=1"
    train(small(corpus, tmp_path / "run", changes), faults=[partial(record_step_3, tmp_path / "batch.json")])
    trained_on = json.loads((tmp_path / "batch.json").read_text())
    for where in ([tmp_path / "run"], [corpus.path, "tiny", *small_overrides(corpus, tmp_path / "unused", changes)]):
        shown = json.loads(cli("inspect", *where, "--step=3", "--rows=99", "--json")[1])
        assert {name: shown[name] for name in trained_on} == trained_on
    status, output = cli("inspect", tmp_path / "run", "--step=3", "--rows=99")
    targets = sum(label != NO_LABEL for row in trained_on["labels"] for label in row)
    assert (
        status == 0
        and output.count("|") >= targets
        and "[CLS]" in output
        and ("swapped" in output or "in order" in output)
    )
