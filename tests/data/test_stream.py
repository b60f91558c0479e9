import multiprocessing
import os
import signal
import tempfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import numbered_corpus, on_ranks, rows_of, unmasked, wait_until

from bertforge.common.lock import _start_time
from bertforge.data.stream.batch import Batch
from bertforge.data.stream.loader import StepStream, load, shard_of
from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.stream.shuffle import BLOCK_ROWS, WINDOW_ROWS, shuffled


@given(
    lengths=st.lists(st.one_of(st.integers(1, 4), st.integers(1, 400)), min_size=1, max_size=40),
    shard_tokens=st.integers(1, 2_000),
    seq_len=st.integers(8, 70),
    epoch=st.integers(0, 3),
)
def test_an_epoch_holds_every_token_once_in_well_formed_sequences(corpus, lengths, shard_tokens, seq_len, epoch):
    ids = corpus.manifest.tokenizer
    with tempfile.TemporaryDirectory() as folder:
        numbered, documents = numbered_corpus(folder, corpus, lengths, shard_tokens)
        rows = rows_of(numbered, seq_len, seed=1)
        batch = rows.batch(range(epoch * rows.per_epoch, (epoch + 1) * rows.per_epoch))
    document_starts = {int(document[0]) for document in documents}
    seen = []
    for tokens, positions, length in zip(unmasked(batch).numpy(), batch.positions.numpy(), batch.lengths, strict=True):
        assert (tokens[length:] == ids.pad).all() and not positions[length:].any()
        starts = np.flatnonzero(positions[:length] == 0)
        for start, stop in zip(starts, [*starts[1:], length], strict=False):
            first, *text, last = tokens[start:stop].tolist()
            assert (first, last) == (ids.cls, ids.sep)
            assert positions[start:stop].tolist() == list(range(stop - start))
            assert text == list(range(text[0], text[-1] + 1)) and document_starts.isdisjoint(text[1:])
            seen += text
    assert sorted(seen) == list(range(5, 5 + sum(lengths)))


@pytest.mark.parametrize("mean_length", [10, 60, 5_000])
def test_packed_sequences_have_under_1_percent_padding(tmp_path, corpus, mean_length):
    lengths = np.random.default_rng(0).integers(1, 2 * mean_length, 200_000 // mean_length)
    rows = rows_of(numbered_corpus(tmp_path, corpus, lengths, 50_000)[0], 128, seed=0)
    assert rows.batch(range(rows.per_epoch)).lengths.sum() >= 0.99 * 128 * rows.per_epoch


@pytest.mark.parametrize("rows", [1, 2, BLOCK_ROWS + 1, WINDOW_ROWS + BLOCK_ROWS + 3])
def test_the_order_is_a_permutation(rows):
    assert sorted(shuffled(index, rows, seed=7) for index in range(rows)) == list(range(rows))


def test_one_batch_draws_on_all_of_a_huge_corpus():
    rows = 10**10
    tenths = np.bincount([shuffled(5 * 10**9 + index, rows, seed=3) * 10 // rows for index in range(2_000)])
    assert len(tenths) == 10 and tenths.min() > 130


@pytest.mark.parametrize("mask_rate", [0.15, 0.3])
def test_corruption_fractions_and_special_tokens(corpus, mask_rate):
    ids = corpus.manifest.tokenizer
    special = torch.tensor(ids.special)
    batch = rows_of(corpus, 64, seed=0).batch(range(6_000), mask_rate)
    used = batch.labels != NO_LABEL
    labels, shown = batch.labels[used], batch.input_ids.gather(1, batch.targets)[used]
    replaced = (shown != ids.mask) & (shown != labels)

    assert len(labels) / (~torch.isin(unmasked(batch), special)).sum() == pytest.approx(mask_rate, abs=0.002)
    fractions = [float(kind.float().mean()) for kind in (shown == ids.mask, replaced, shown == labels)]
    assert fractions == pytest.approx([0.8, 0.1, 0.1], abs=0.006)
    assert not torch.isin(labels, special).any() and not torch.isin(shown[replaced], special).any()
    assert shown.max() < ids.size
    assert (batch.input_ids == ids.mask).sum() == (shown == ids.mask).sum()


def test_each_epoch_and_seed_masks_other_tokens(tmp_path, corpus):
    numbered, _ = numbered_corpus(tmp_path, corpus, [100] * 100, 10**6)

    def targets(seed, epoch):
        rows = rows_of(numbered, 32, seed)
        return set(
            rows.batch(range(epoch * rows.per_epoch, (epoch + 1) * rows.per_epoch), 0.3).labels.flatten().tolist()
        )

    first = targets(0, 0)
    assert targets(0, 0) == first
    for other in (targets(0, 1), targets(1, 0)):
        assert len(first & other) / len(first) == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (2, 1), (3, 2)])
def test_a_step_is_the_same_for_any_ranks_and_workers(corpus, ranks, workers):
    rows, steps = rows_of(corpus, 32, seed=0), range(3, 8)

    def stream(rank):
        return load(
            StepStream(steps, lambda step: rows.batch(shard_of(range(7 * step, 7 * step + 7), rank, ranks))), workers
        )

    for step, *parts in zip(steps, *map(stream, range(ranks)), strict=True):
        joined = [torch.cat(field) for field in zip(*parts, strict=True)]
        assert all(map(torch.equal, joined, rows.batch(range(7 * step, 7 * step + 7))))


def die_with_batches_waiting(ranks):
    ids = torch.zeros(512, 128, dtype=torch.int64)  # more than a pipe holds
    batches = load(StepStream(range(99), lambda step: Batch.of_whole_rows(ids, ids[:, :8])), workers=2)
    next(batches)
    print(*(worker.pid for worker in multiprocessing.active_children()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def test_workers_do_not_outlive_a_killed_rank():
    workers = on_ranks(die_with_batches_waiting, 1).output.splitlines()[-1].split()
    assert len(workers) == 2 and all(map(str.isdecimal, workers))
    wait_until(lambda: all(_start_time(int(pid)) is None for pid in workers), 20)


def test_each_epoch_has_its_own_order_and_cuts(corpus):
    rows = rows_of(corpus, 32)
    first, second = (unmasked(rows.batch(range(start, start + 20))) for start in (0, rows.per_epoch))
    assert {*map(tuple, first.tolist())}.isdisjoint(map(tuple, second.tolist()))
