"""A run keeps its best checkpoint, and exports it if the last one is clearly worse."""

import json
import shutil

import pytest
from support import checkpoints, metrics, prepare, signal_at, small, train, write_json_lines

from bertforge.data.settings import Source
from bertforge.hub.models import find_model
from bertforge.train.checkpoint.run_dir import RunDir

OVERFITTING = "train.steps=120 optimizer.lr=0.02 eval.every=20 eval.rows=64 checkpoint.keep=1 train.micro_batch=7"


@pytest.fixture(scope="module")
def few_documents(tmp_path_factory, documents, tokenizer):
    folder, texts = tmp_path_factory.mktemp("few"), [document[:100] for document in documents[:60]]
    held_out = Source((write_json_lines(folder / "held_out.jsonl", texts[4:]),))
    return prepare(folder, texts[:4], tokenizer, held_out_inputs=held_out)


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory, few_documents):
    run = tmp_path_factory.mktemp("overfitted")
    return run, train(small(few_documents, run, OVERFITTING))


def best_step(run):
    losses = metrics(run, "eval_loss")
    return min(losses, key=losses.get)


def test_the_best_model_is_exported_and_is_what_the_run_stands_for(tmp_path, overfitted, few_documents, cli):
    run, output = overfitted
    best = best_step(run)
    assert list(checkpoints(run)) == [best, 120] and f"So step {best} is the model of this run" in output
    assert RunDir(run).exported_step() == best and find_model(str(run)) == str(run / "export")
    assert find_model(f"{run}@120").step == 120
    scores = json.loads(cli("evaluate", run / "export", "--data", few_documents.path, "--rows=64", "--json")[1])
    assert scores["mlm_loss"] == pytest.approx(metrics(run, "eval_loss")[best], abs=1e-3)
    assert f"Wrote step {best} " in cli("export", run, "--out", tmp_path / "again")[1]
    assert json.loads(cli("inspect", run, "--json")[1])["model_step"] == best


@pytest.mark.parametrize("lost", [(), ("export",), ("export", "final.json")])
def test_the_same_command_comes_to_the_same_choice(tmp_path, overfitted, few_documents, lost):
    run = shutil.copytree(overfitted[0], tmp_path / "run", ignore=shutil.ignore_patterns(*lost))
    assert f"The model of step {best_step(run)}" in train(small(few_documents, run, OVERFITTING))
    assert RunDir(run).exported_step() == best_step(run) and not list(run.glob("earlier-*"))


def test_models_of_two_phases_are_compared_at_one_length(tmp_path, few_documents):
    changes = f"{OVERFITTING} phase2.share=0.1 phase2.seq_len=64"
    train(small(few_documents, tmp_path, changes), faults=[signal_at(70)])
    assert "held-out rows of 32 tokens" in train(small(few_documents, tmp_path, changes), 2)
    assert RunDir(tmp_path).exported_step() == best_step(tmp_path) < 70


def test_a_damaged_earlier_checkpoint_is_not_chosen(tmp_path, overfitted, few_documents):
    run = shutil.copytree(overfitted[0], tmp_path / "run", ignore=shutil.ignore_patterns("export", "final.json"))
    (checkpoints(run)[best_step(run)].path / "weights.safetensors").write_bytes(b"")
    train(small(few_documents, run, OVERFITTING))
    assert RunDir(run).exported_step() == 120


def test_extra_checkpoints_do_not_push_out_those_that_were_asked_for(tmp_path, corpus):
    changes = "train.steps=200 eval.every=20 eval.rows=64 checkpoint.every=50 checkpoint.keep=2"
    train(small(corpus, tmp_path, changes), faults=[signal_at(81)])
    assert list(checkpoints(tmp_path)) == [50, 80, 81] and best_step(tmp_path) == 80
