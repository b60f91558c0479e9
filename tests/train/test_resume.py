import json
import os
import shutil
import signal
from itertools import pairwise

import pytest
from support import (
    ROOT,
    assert_identical_runs,
    attempt,
    checkpoints,
    during_step,
    metrics,
    refused,
    signal_at,
    small,
    train,
)

from bertforge.data.corpus import open_corpus
from bertforge.data.prepare.job import prepare_corpus
from bertforge.data.settings import Source, TokenizerOptions
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.train import train_tokenizer


@pytest.mark.parametrize(("arch", "precision", "ranks"), [("bert", "fp32", 1), ("modern", "bf16", 2)])
def test_a_run_stopped_and_resumed_twice_repeats_bit_for_bit(tmp_path, corpus, arch, precision, ranks):
    changes = f"model.arch={arch} model.dropout=0.1 train.precision={precision} checkpoint.every=3 data.workers=1"
    train(small(corpus, tmp_path / "whole", changes), ranks)
    settings = small(corpus, tmp_path / "broken", changes)

    assert "Stopped after step 4" in train(settings, ranks, [signal_at(4, rank=ranks - 1)])
    killed = attempt(settings, ranks, [signal_at(9, signal.SIGKILL)])
    assert killed.status != 0 and "resuming after step 4" in killed.output
    assert max(metrics(settings.run.dir)) == 8  # the next attempt must drop two steps from the log
    assert "resuming after step 6" in train(settings, ranks)

    assert_identical_runs(tmp_path / "whole", tmp_path / "broken")
    assert list(checkpoints(settings.run.dir)) == [6, 9, 12]


def test_the_fp16_scaler_overflows_skips_recovers_and_survives_resumes(tmp_path, corpus):
    config = json.loads((ROOT / "ds_configs/zero2_fp16.json").read_text())
    config["fp16"] |= {"initial_scale_power": 21, "loss_scale_window": 4}
    (tmp_path / "ds.json").write_text(json.dumps(config))
    changes = f"train.precision=fp16 train.steps=30 train.deepspeed_config={tmp_path / 'ds.json'}"
    assert "skipped" in train(small(corpus, tmp_path / "whole", changes), 2)

    scales, skipped, norms, losses = (
        list(metrics(tmp_path / "whole", field).values())
        for field in ("loss_scale", "skipped_steps", "grad_norm", "loss")
    )
    assert scales[:3] == [2**21, 2**21, 2**20] and skipped[:3] == [1, 2, 3] and norms[0] is None
    assert any(after > before for before, after in pairwise(scales))
    assert skipped[-1] == norms.count(None) < 15 and losses[-1] < losses[0] - 0.2

    settings = small(corpus, tmp_path / "broken", changes)
    for stop in (1, 11):  # within the hysteresis, and within a window
        train(settings, 2, [signal_at(stop)])
    train(settings, 2)
    assert_identical_runs(tmp_path / "whole", tmp_path / "broken")


def test_checkpoints_by_minutes(tmp_path, corpus):
    train(small(corpus, tmp_path, "checkpoint.minutes=1e-9 checkpoint.keep=2"), 2)
    assert list(checkpoints(tmp_path)) == [11, 12]


@pytest.fixture
def stopped(tmp_path, corpus):
    train(small(corpus, tmp_path / "run"), faults=[signal_at(5)])
    return tmp_path / "run"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".lock" not in path.parts}


def test_changed_settings_are_refused_with_the_difference(stopped, corpus):
    before = contents(stopped)
    message = refused(small(corpus, stopped, "optimizer.lr=0.01 train.steps=20 log.every=2"), ranks=2)
    assert "optimizer.lr: 0.002 -> 0.01" in message and "train.steps: 12 -> 20" in message
    assert "log.every:" not in message and contents(stopped) == before


def test_another_corpus_or_tokenizer_is_refused(tmp_path, stopped, other_corpus, text_file):
    message = refused(small(other_corpus, stopped))
    assert "corpus: " in message and "tokenizer: " not in message
    train_tokenizer(Source((text_file,)), tmp_path / "uncased", TokenizerOptions(500, lowercase=True))
    prepare_corpus(Source((text_file,)), load_tokenizer(str(tmp_path / "uncased")), tmp_path / "corpus")
    assert "tokenizer: " in refused(small(open_corpus(tmp_path / "corpus"), stopped))


def test_a_moved_run_resumes_on_a_moved_corpus_and_then_stays_finished(tmp_path, stopped, corpus):
    settings = small(open_corpus(shutil.copytree(corpus.path, tmp_path / "moved")), stopped.rename(tmp_path / "new"))
    assert "resuming after step 5" in train(settings)
    finished = contents(settings.run.dir)
    assert "Finished at step 12" in train(settings)
    assert contents(settings.run.dir) == finished

    shutil.rmtree(settings.run.dir / "checkpoints")
    assert "are gone" in refused(settings)


def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, corpus):
    (tmp_path / "config.yaml").write_text("mine")
    assert "not a bertforge run" in refused(small(corpus, tmp_path))
    assert contents(tmp_path) == {tmp_path / "config.yaml": b"mine"}


def close_the_output_and_hang_up():
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 1)
    os.dup2(writer, 2)
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGHUP)


def test_it_saves_though_its_terminal_or_pipe_is_gone(tmp_path, corpus):
    train(small(corpus, tmp_path), faults=[during_step(4, close_the_output_and_hang_up)])
    assert list(checkpoints(tmp_path)) == [4]


def test_an_early_export_is_not_mistaken_for_the_final_model(stopped, corpus, cli):
    cli("export", stopped, "--out", stopped / "export")
    train(small(corpus, stopped))
    assert "| 12 of 12 |" in (stopped / "export/README.md").read_text()
    assert "| 5 of 12 |" in (stopped / "earlier-1-export/README.md").read_text()
