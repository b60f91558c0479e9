"""Kills, full disks, damaged files and competing jobs."""

import json
import os
import shutil
import signal
import subprocess
from functools import partial

import pytest
import torch
from support import (
    assert_identical_runs,
    attempt,
    checkpoints,
    during_step,
    flip_a_byte,
    metrics,
    refused,
    signal_at,
    small,
    train,
)

from bertforge.common import files, lock
from bertforge.common.errors import UserError
from bertforge.common.lock import DirectoryLock
from bertforge.train.checkpoint import format as checkpoint


@pytest.fixture(scope="module")
def stopped_once(tmp_path_factory, corpus):
    run = tmp_path_factory.mktemp("stopped")
    train(small(corpus, run, "checkpoint.every=3"), faults=[signal_at(7)])
    return run


@pytest.fixture
def stopped(tmp_path, stopped_once):
    """A stopped run with checkpoints at steps 3, 6 and 7."""
    return shutil.copytree(stopped_once, tmp_path / "run")


def die_after(owner, name):
    original = getattr(owner, name)

    def doomed(*arguments, **options):
        original(*arguments, **options)
        signal.raise_signal(signal.SIGKILL)

    setattr(owner, name, doomed)


def die_in_the_next_save(moment):
    functions = {"writing": (checkpoint, "save_file"), "renamed": (files, "_publish"), "pruning": (os, "unlink")}
    die_after(*functions[moment])


@pytest.mark.parametrize(("moment", "resumes_after"), [("writing", 7), ("renamed", 9), ("pruning", 9)])
def test_a_kill_in_mid_save(stopped, corpus, reference, moment, resumes_after):
    settings = small(corpus, stopped, "checkpoint.every=3 checkpoint.keep=1")
    assert attempt(settings, faults=[during_step(9, partial(die_in_the_next_save, moment))]).status == -signal.SIGKILL
    assert not any(found.damage() for found in checkpoints(stopped).values())
    assert f"resuming after step {resumes_after}" in train(settings)
    assert_identical_runs(reference, stopped)
    assert [path.name for path in (stopped / "checkpoints").iterdir()] == ["step-00000012"]


@pytest.fixture
def small_disk(tmp_path, unavailable):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        unavailable("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk, spare):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - spare))


@pytest.mark.parametrize("spare", [0, 200_000])
def test_a_full_disk(small_disk, stopped, corpus, reference, spare):
    run = shutil.copytree(stopped, small_disk / "run")
    settings = small(corpus, run, "checkpoint.every=3 checkpoint.keep=1")
    assert "No space left" in refused(settings, faults=[during_step(8, partial(fill, small_disk, spare))])
    assert list(checkpoints(run)) == [3, 6, 7]
    (small_disk / "filler").unlink()
    assert "resuming after step 7" in train(settings)
    assert_identical_runs(reference, run)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def edit_the_step(path):
    path.write_text(path.read_text().replace('"step": 7', '"step": 8'))


CORRUPTIONS = [
    ("weights.safetensors", truncate),
    ("exp_avg_sq.safetensors", flip_a_byte),
    ("exp_avg.safetensors", os.unlink),
    ("checkpoint.json", edit_the_step),
    ("checkpoint.json", truncate),
    ("SHA256SUMS", os.unlink),
]


@pytest.mark.parametrize(("name", "corrupt"), CORRUPTIONS)
def test_damage_is_detected(stopped, cli, name, corrupt):
    corrupt(checkpoints(stopped)[7].path / name)
    assert name in checkpoints(stopped)[7].damage()
    facts = json.loads(cli("inspect", stopped, "--json")[1])
    assert (facts["state"], facts["step"], facts["damaged_checkpoints"]) == ("stopped", 6, [7])


def test_damaged_checkpoints_are_reported_set_aside_and_skipped(stopped, corpus, reference):
    truncate(checkpoints(stopped)[7].path / "weights.safetensors")
    flip_a_byte(checkpoints(stopped)[6].path / "exp_avg.safetensors")
    for log in (stopped / "metrics.jsonl", *(stopped / "tensorboard").iterdir()):
        log.write_bytes(log.read_bytes()[:-7])  # cut off, as by a power failure
    output = train(small(corpus, stopped, "checkpoint.every=3"))
    assert output.count("is damaged") == 2 and "resuming after step 3" in output
    assert len(list(stopped.glob("checkpoints/damaged-*/weights.safetensors"))) == 2
    assert_identical_runs(reference, stopped)


def test_a_run_never_starts_from_zero_silently(stopped, corpus):
    for found in checkpoints(stopped).values():
        flip_a_byte(found.path / "weights.safetensors")
    assert "Every checkpoint" in refused(small(corpus, stopped))
    shutil.rmtree(stopped / "checkpoints")
    assert "are gone" in refused(small(corpus, stopped))
    assert list(metrics(stopped)) == list(range(1, 8))


def test_a_run_that_never_saved_says_that_it_starts_again(tmp_path, corpus, reference):
    attempt(small(corpus, tmp_path, "optimizer.lr=0.1"), faults=[signal_at(3, signal.SIGKILL)])
    assert "starts again from step 1" in train(small(corpus, tmp_path))
    assert_identical_runs(reference, tmp_path)


def test_a_newer_format_is_refused_and_not_skipped(stopped, corpus):
    (checkpoints(stopped)[7].path / "checkpoint.json").write_text('{"format_version": 3}')
    assert "format 3" in refused(small(corpus, stopped))
    assert list(checkpoints(stopped)) == [3, 6, 7]


def test_a_second_live_job_is_refused(stopped, corpus, cli):
    first = DirectoryLock(stopped)
    first.acquire()
    assert f"in use by process {os.getpid()}" in refused(small(corpus, stopped), ranks=2)
    assert json.loads(cli("inspect", stopped, "--json")[1])["state"] == "running"
    first.close()
    train(small(corpus, stopped))
    assert json.loads(cli("inspect", stopped, "--json")[1])["state"] == "finished"


def test_a_job_on_another_machine_holds_the_run_only_while_its_heartbeat_lasts(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "STALE_SECONDS", 2)
    monkeypatch.setattr(lock, "_machine", lambda: os.urandom(4).hex())
    first, second = DirectoryLock(tmp_path), DirectoryLock(tmp_path)
    first.acquire()
    with pytest.raises(UserError, match="in use"):
        second.acquire()
    first._closing.set()  # the heartbeat stops, but the lock is not released
    first._beating.join()
    second.acquire()
    with pytest.raises(UserError, match="has taken"):
        first.require_held()
    second.close()


def take_over(run):
    (run / ".lock/99").touch()


def test_a_job_that_lost_its_lock_stops_writing(stopped, corpus):
    assert "has taken" in refused(small(corpus, stopped), faults=[during_step(9, partial(take_over, stopped))])
    assert max(metrics(stopped)) == 8 and list(checkpoints(stopped)) == [3, 6, 7]


def test_a_job_that_was_taken_for_dead_between_two_log_lines_saves_nothing(stopped, corpus):
    settings = small(corpus, stopped, "log.every=100 eval.every=0 checkpoint.every=9")
    assert "has taken" in refused(settings, faults=[during_step(9, partial(take_over, stopped))])
    assert list(checkpoints(stopped)) == [3, 6, 7]


def swap_in_another_run(run, other):
    run.rename(run.with_name("moved"))
    shutil.copytree(other, run, ignore=shutil.ignore_patterns(".lock"))
    (run / ".lock").mkdir()
    (run / ".lock/2").write_text("another job")  # the number that the first job holds


@pytest.mark.parametrize("changes", ["", "log.every=100 eval.every=0 checkpoint.every=9"])
def test_a_job_writes_only_to_the_directory_that_it_locked(stopped, corpus, reference, changes):
    swap = during_step(9, partial(swap_in_another_run, stopped, reference))
    assert "was moved" in refused(small(corpus, stopped, changes), faults=[swap])
    assert list(checkpoints(stopped)) == list(checkpoints(reference))
    assert (stopped / ".lock/2").read_text() == "another job"
    assert_identical_runs(reference, stopped)
    train(small(corpus, stopped.with_name("moved")))


def fail_to_evaluate(error, rank, ranks):
    from bertforge.train.engine.engine import Engine

    forward = Engine.forward

    def faulty(engine, batch):
        if not engine.model.training and ranks.rank == rank:
            raise error
        return forward(engine, batch)

    Engine.forward = faulty


def test_a_failed_evaluation_at_the_last_step_loses_nothing(tmp_path, corpus, reference):
    settings = small(corpus, tmp_path, "eval.every=0")
    assert attempt(settings, faults=[partial(fail_to_evaluate, RuntimeError("a fault"), 0)]).status == 1
    assert list(checkpoints(tmp_path)) == [12]
    assert "Finished" in train(settings)
    assert metrics(tmp_path, "eval_loss") == {12: metrics(reference, "eval_loss")[12]}


def test_an_evaluation_that_runs_out_of_memory_on_one_rank_saves_and_is_made_up_for(tmp_path, corpus):
    fault = partial(fail_to_evaluate, torch.OutOfMemoryError("CUDA out of memory."), 1)
    assert "out of memory" in refused(small(corpus, tmp_path), 2, [fault])
    assert list(checkpoints(tmp_path)) == [4]
    train(small(corpus, tmp_path))
    assert list(metrics(tmp_path, "eval_loss")) == [4, 8, 12]
