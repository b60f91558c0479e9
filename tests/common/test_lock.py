"""Every user of the lock keeps a second job out, and stops writing once it has been taken for dead."""

import json
from contextlib import closing

import pytest
from task_support import save_encoder, task_rows, write_rows

from bertforge.common.errors import UserError
from bertforge.common.lock import DirectoryLock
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
