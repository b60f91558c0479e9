"""Every user of the lock keeps a second job out, and stops writing once it has been taken for dead."""

import json
import shutil
import threading
import time
from contextlib import closing

import pytest
from task_support import save_encoder, task_rows, write_rows

from bertforge.common import lock
from bertforge.common.errors import UserError
from bertforge.common.lock import DirectoryLock, InUse
from bertforge.data.prepare.job import prepare_corpus, work_folder
from bertforge.data.settings import Source
from bertforge.serve.store import Release, Store
from bertforge.tasks.finetune import trainer


def take_over(folder):
    (folder / ".lock/99").touch()


def test_one_task_merges_a_corpus_and_publishes_it_only_while_it_holds_the_lock(tmp_path, text_file, tokenizer):
    source, out = Source((text_file,)), tmp_path / "corpus"
    with closing(DirectoryLock(work_folder(out))) as other:
        other.acquire()
        assert prepare_corpus(source, tokenizer, out) is None
    with pytest.raises(UserError, match="has taken"):
        prepare_corpus(source, tokenizer, out, on_progress=lambda *progress: take_over(work_folder(out)))
    assert not out.exists()


def test_a_fine_tuning_that_was_taken_for_dead_saves_nothing(tmp_path, cli, tokenizer, monkeypatch):
    encoder, out = save_encoder(tmp_path / "encoder", tokenizer), tmp_path / "model"
    monkeypatch.setattr(trainer.TrainerCallback, "on_train_begin", lambda *_, **__: take_over(out))
    status, output = cli(
        "finetune", encoder, "--train", write_rows(tmp_path / "a.jsonl", task_rows("qa")), "--out", out
    )
    assert status == 1 and "has taken" in output and not list(out.rglob("*.safetensors"))


def test_a_server_that_was_taken_for_dead_changes_no_release(tmp_path):
    store = Store(tmp_path, create=True)
    with store.lock_for_server():
        store.release(Release("task", "first", None, "1"))
        take_over(tmp_path)
        with pytest.raises(UserError, match="has taken"):
            store.release(Release("task", "second", None, "2"))
    assert Store(tmp_path).serving(None).model == "first"


def test_a_later_process_with_the_holders_id_does_not_hold_the_lock(tmp_path):
    with closing(DirectoryLock(tmp_path)) as lock:
        lock.acquire()
        holder = json.loads((tmp_path / ".lock/1").read_text())
    (tmp_path / ".lock/2").write_text(json.dumps(holder))
    assert lock.live_holder()
    (tmp_path / ".lock/2").write_text(json.dumps(holder | {"started": holder["started"] - 1}))
    assert lock.live_holder() is None


def test_a_copy_of_a_locked_directory_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 0.3)
    with closing(DirectoryLock(tmp_path / "state")) as original:
        original.acquire()
        with closing(DirectoryLock(shutil.copytree(tmp_path / "state", tmp_path / "copy"))) as second:
            second.acquire()
            second.require_held()
        original.require_held()


def test_a_holder_whose_directory_was_moved_leaves_the_new_one_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.01)
    first, second = DirectoryLock(tmp_path / "run"), DirectoryLock(tmp_path / "run")
    first.acquire()
    (tmp_path / "run").rename(tmp_path / "moved")
    monkeypatch.setattr(second, "_beating", threading.Thread())  # so that only the first one could write
    second.acquire()
    written = (tmp_path / "run/.lock/1").read_text()
    with pytest.raises(InUse, match="was moved"):
        first.require_held()
    time.sleep(0.1)
    first.close()
    assert (tmp_path / "run/.lock/1").read_text() == written
