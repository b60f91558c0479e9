"""What comes from a shipped recipe: a budget that is limited, and values that a resumed run keeps."""

import shutil

import pytest
from support import ROOT, assert_identical_runs, refused, signal_at, small, small_overrides, train

from bertforge.recipes import loader
from bertforge.recipes.loader import load_settings
from bertforge.recipes.reader import read_recipe


def epochs_of(settings, corpus):
    schedules, manifest = settings.schedules, corpus.manifest
    slots = sum(schedules.phase_rows(phase, schedules.steps) * (phase.seq_len - 2) for phase in schedules.phases)
    return slots / (manifest.count_tokens("train") + 2 * manifest.count_documents("train"))


def test_a_shipped_budget_is_limited_to_100_epochs_with_its_phases(corpus):
    settings = load_settings("large", [f"data.corpus={corpus.path}", "train.global_batch=64"])
    assert 98 < epochs_of(settings, corpus) < 100.1 and "shortened" in settings.provenance.remarks[0]
    assert load_settings("large", [f"data.corpus={corpus.path}", "eval.every=500"]).eval.every == 500
    assert settings.eval.every == settings.train.steps // 10
    assert len(settings.schedules.phases[1].steps) == round(settings.train.steps / 10)


def test_a_budget_of_the_users_is_obeyed(tmp_path, corpus):
    shutil.copy(ROOT / "recipes/large.yaml", tmp_path / "mine.yaml")
    for recipe, changes in [(str(tmp_path / "mine.yaml"), []), ("large", ["train.steps=70000"])]:
        assert load_settings(recipe, [f"data.corpus={corpus.path}", *changes]).train.steps == 70_000
    assert epochs_of(load_settings("tiny", [f"data.corpus={corpus.path}", "train.epochs=300"]), corpus) >= 300


def test_a_shortened_run_says_so_resumes_and_branches(tmp_path, other_corpus):
    changes = [change for change in small_overrides(other_corpus, tmp_path / "run") if "train.steps" not in change]
    settings = load_settings("tiny", [*changes, "train.global_batch=32"])
    assert f"shortened to {settings.train.steps:,} steps" in train(settings, faults=[signal_at(2)])
    again = load_settings("tiny", [*changes, "train.global_batch=32"])
    assert again.train.steps == settings.train.steps and not again.provenance.remarks
    branch = [*changes, f"run.from={tmp_path / 'run'}", f"run.dir={tmp_path / 'branch'}"]
    assert load_settings("tiny", [*branch, "train.global_batch=32"]).train.steps == settings.train.steps
    assert load_settings("tiny", [*branch, "train.global_batch=1000000"]).train.steps == 3


@pytest.fixture(scope="module")
def stopped_once(tmp_path_factory, corpus):
    run = tmp_path_factory.mktemp("stopped")
    train(small(corpus, run, "optimizer.beta1=0.9"), faults=[signal_at(5)])
    return run


@pytest.fixture
def upgraded(tmp_path, stopped_once, monkeypatch):
    """A stopped run, after an upgrade that has changed its recipe."""
    changes = {"optimizer.lr": 0.1, "optimizer.beta1": 0.8, "phase2.share": 0.5, "checkpoint.keep": 7}
    monkeypatch.setattr(loader, "read_recipe", lambda name: read_recipe(name) | changes)
    return shutil.copytree(stopped_once, tmp_path / "run")


def test_the_same_command_resumes_after_an_upgrade(upgraded, corpus, reference):
    settings = small(corpus, upgraded, "optimizer.beta1=0.9")
    assert settings.checkpoint.keep == 7 and "optimizer.lr=0.002 (not 0.1)" in train(settings)
    assert_identical_runs(reference, upgraded)


@pytest.mark.parametrize(
    ("recipe", "changes", "difference"),
    [
        ("tiny", "optimizer.beta1=0.9 optimizer.lr=0.1", "optimizer.lr: 0.002 -> 0.1"),
        ("tiny", "", "optimizer.beta1: 0.9 -> 0.8"),
        ("base", "optimizer.beta1=0.9", "schedule.warmup: 0.05 -> 0.08"),
        (str(ROOT / "recipes/tiny.yaml"), "optimizer.beta1=0.9", "optimizer.lr: 0.002 -> 0.1"),
    ],
    ids=["an added override", "a removed override", "another recipe", "the user's own YAML"],
)
def test_a_change_by_the_user_is_still_refused(upgraded, corpus, recipe, changes, difference):
    assert difference in refused(load_settings(recipe, small_overrides(corpus, upgraded, changes)))
