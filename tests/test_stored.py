"""Files written by earlier versions must still open in full. They are never regenerated."""

import json
import shutil

import pytest
import torch
from stored.make import COMMON
from stored.make_task_models import TASKS, served_facts
from support import ROOT, metrics, refused, stored, train
from task_support import tune, write_rows

from bertforge.data import manifest
from bertforge.data.corpus import open_corpus
from bertforge.recipes import loader
from bertforge.recipes.loader import load_settings
from bertforge.recipes.reader import read_recipe
from bertforge.serve.registry import Registry
from bertforge.serve.store import Store
from bertforge.tasks.examples import Example
from bertforge.tasks.models import spec
from bertforge.train.checkpoint import format as checkpoint

FOLDERS = sorted((ROOT / "tests/stored").glob("v*"))
TASK_FOLDERS = sorted((ROOT / "tests/stored").glob("tasks*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_current_format_versions_are_stored():
    corpus, saved = FOLDERS[-1] / "corpus/manifest.json", next(FOLDERS[-1].glob("*/checkpoints/*/checkpoint.json"))
    versions = [json.loads(path.read_bytes())["format_version"] for path in (corpus, saved)]
    assert versions == [manifest.FORMAT_VERSION, checkpoint.FORMAT_VERSION]
    assert json.loads(next(TASK_FOLDERS[-1].glob("*/task.json")).read_bytes())["format_version"] == spec.FORMAT_VERSION


def test_the_corpus_holds_its_text(folder):
    corpus, texts = open_corpus(folder / "corpus"), json.loads((folder / "expected.json").read_bytes())["texts"]
    corpus.verify()
    expected = [tuple(corpus.tokenizer().encode(text, add_special_tokens=False).ids) for text in texts]
    assert sorted(stored(corpus, "train") + stored(corpus, "held_out")) == sorted(expected)


def test_the_runs_resume_to_the_losses_of_the_version_that_began_them(folder):
    for name, expected in json.loads((folder / "expected.json").read_bytes())["runs"].items():
        run = folder / name
        output = train(load_settings(str(run / "config.yaml"), [f"run.dir={run}", f"data.corpus={folder / 'corpus'}"]))
        assert "resuming after step 3" in output and (run / "export/model.safetensors").exists()
        for field, values in expected.items():
            assert list(metrics(run, field).values()) == pytest.approx(values, abs=1e-4), name


def test_the_command_that_began_a_run_resumes_it_after_its_recipe_has_changed(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(loader, "read_recipe", lambda name: read_recipe(name) | {"data.mask_rate": 0.1})
    train(load_settings("tiny", [*COMMON.split(), "run.dir=modern"]))
    expected = json.loads((folder / "expected.json").read_bytes())["runs"]["modern"]["loss"]
    assert list(metrics("modern").values()) == pytest.approx(expected, abs=1e-4)


def test_the_server_resumes_with_its_model_and_its_corrections(folder, monkeypatch):
    monkeypatch.chdir(folder)
    registry = Registry(Store(folder / "state"), folder, torch.device("cpu"))
    registry.start({}, None, reset=False)
    (row,) = registry.store.approved("verbs")
    assert row.target == "watches" and registry.served["verbs"].release.version == row.version
    assert registry.served["verbs"].predictor.predict([Example(row.text)]) == [pytest.approx(row.prediction, abs=1e-4)]


@pytest.mark.parametrize(("recipe", "dropped"), [("large", ""), ("tiny", "optimizer.lr=0.02")])
def test_another_recipe_or_a_removed_override_is_refused(folder, recipe, dropped):
    overrides = [
        f"run.dir={folder / 'modern'}",
        f"data.corpus={folder / 'corpus'}",
        *COMMON.replace(dropped, "").split(),
    ]
    assert "would alter it" in refused(load_settings(recipe, overrides))


@pytest.mark.parametrize("stored_folder", TASK_FOLDERS, ids=lambda folder: folder.name)
def test_task_models_keep_their_versions_and_their_predictions(stored_folder, monkeypatch):
    monkeypatch.chdir(stored_folder)
    for name, expected in json.loads((stored_folder / "expected.json").read_bytes()).items():
        found = served_facts(name)
        assert found["version"] == expected["version"], name
        for field, value in expected["prediction"].items():
            is_rough = field in ("confidence", "embedding", "in_scope")
            assert found["prediction"][field] == (pytest.approx(value, abs=1e-4) if is_rough else value), name


def test_a_released_lora_model_trains_on_and_is_saved_in_pefts_format(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(TASK_FOLDERS[0])
    file = write_rows(tmp_path / "rows.jsonl", TASKS["classification"])
    tune(cli, "classification-lora", file, tmp_path / "new", f"method.name=lora --dev {file}")
    assert (tmp_path / "new/adapter_model.safetensors").exists() and cli("predict", tmp_path / "new", file)[0] == 0
