"""A run never trains on a damaged shard, and saves what it had learnt before."""

import os
import shutil
from functools import partial

import pytest
from support import assert_identical_runs, checkpoints, during_step, flip_a_byte, metrics, refused, small, train

from bertforge.data.corpus import open_corpus
from bertforge.train.checkpoint import resume


@pytest.fixture
def copy(tmp_path, corpus):
    return open_corpus(shutil.copytree(corpus.path, tmp_path / "corpus"))


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def cut_short(path):
    os.truncate(path, 0)


def damage_all(folder, pattern, damage):
    for path in folder.glob(pattern):
        damage(path)


def test_damage_is_found_before_the_first_step(tmp_path, copy):
    flip_a_byte(copy.path / "train-00000.arrow")
    assert "train-00000.arrow" in refused(small(copy, tmp_path / "run"))


@pytest.mark.parametrize(
    ("damage", "released"), [(overwrite, False), (cut_short, False), (os.unlink, False), (overwrite, True)]
)
def test_damage_in_mid_run(tmp_path, corpus, copy, reference, damage, released):
    run = tmp_path / "run"
    if released:
        shutil.rmtree(copy.path / "checksums")
    message = refused(small(copy, run), faults=[during_step(6, partial(damage_all, copy.path, "train-*", damage))])
    assert f"The shard {copy.path}/train-0" in message and list(checkpoints(run)) == [6]
    assert (run / "checksums").exists() == released != (copy.path / "checksums").exists()
    train(small(corpus, run))
    assert_identical_runs(reference, run)


def read_a_zeroed_shard_from(step, ranks):
    """Only the second rank sees the damage, as with a copy of the corpus on each node."""

    def zeroes():
        pread = os.pread
        os.pread = lambda *arguments: bytes(len(pread(*arguments)))

    during_step(step, zeroes, rank=1)(ranks)


def test_damage_that_one_rank_sees(tmp_path, corpus):
    message = refused(small(corpus, tmp_path), 2, [partial(read_a_zeroed_shard_from, 6)])
    assert "rank 1 on" in message and "train-0" in message and list(checkpoints(tmp_path)) == [6]


def test_damage_that_a_loader_process_finds(tmp_path, copy):
    settings = small(copy, tmp_path / "run", "data.workers=2 train.steps=40")
    message = refused(settings, faults=[during_step(2, partial(damage_all, copy.path, "train-*", cut_short))])
    assert "train-0" in message and max(checkpoints(settings.run.dir)) == max(metrics(settings.run.dir)) < 12


def test_a_damaged_held_out_shard(tmp_path, copy):
    fault = during_step(2, partial(damage_all, copy.path, "held_out-*", overwrite))
    assert "held_out-00000.arrow" in refused(small(copy, tmp_path / "run"), faults=[fault])
    assert list(checkpoints(tmp_path / "run")) == [4]


def skip_the_check_at_the_start(ranks):
    resume.START_UP_CHECKSUM_BYTES = 0


@pytest.mark.parametrize("released", [False, True])
def test_damage_beyond_the_check_at_the_start(tmp_path, copy, released):
    if released:
        shutil.rmtree(copy.path / "checksums")
    flip_a_byte(copy.path / "train-00001.arrow")
    settings = small(copy, tmp_path / "run", "train.global_batch=256 train.micro_batch=256")
    assert "train-00001.arrow" in refused(settings, faults=[skip_the_check_at_the_start])
