"""Each task and method, on tiny models."""

import csv
import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from task_support import QUICK, json_lines, save_encoder, scores_of, task_rows, tune, write_rows
from transformers import pipeline

from bertforge import api
from bertforge.data.tokenizer.save import edited_json
from bertforge.tasks.finetune import trainer
from bertforge.tasks.kinds.kind import Scored
from bertforge.tasks.models.methods import backbone_weights
from bertforge.tasks.models.opening import open_task_model

CPU = torch.device("cpu")
MAIN = {"classification": "accuracy", "pairs": "accuracy", "regression": "spearman", "tagging": "f1", "qa": "f1"}


@pytest.fixture
def colours(tmp_path):
    return write_rows(tmp_path / "colours.jsonl", task_rows("classification"))


@pytest.mark.parametrize("task", MAIN)
def test_each_task_is_learnt_and_works_on_texts_longer_than_the_model_takes(tmp_path, cli, encoder, task):
    long_rows = task_rows(task, 60, seed=1, lead=70)
    train = write_rows(tmp_path / "train.jsonl", task_rows(task) + long_rows)
    assert "260 rows" in tune(cli, encoder, train, tmp_path / "model", "train.epochs=10 window.length=32")
    assert (
        scores_of(cli, tmp_path / "model", write_rows(tmp_path / "a.jsonl", task_rows(task, 50, 2)))[MAIN[task]] > 0.9
    )
    far = task_rows(task, 20, seed=3, lead=70 if task in ("classification", "pairs", "regression") else 600)
    assert scores_of(cli, tmp_path / "model", write_rows(tmp_path / "far.jsonl", far))[MAIN[task]] > 0.8
    assert len(json_lines(cli("predict", tmp_path / "model", tmp_path / "far.jsonl")[1])) == 20
    pictures = {"qa": {"confidence.png"}, "regression": set()}.get(task, {"confidence.png", "confusion.png"})
    pictures |= {"coverage.png"} if pictures else set()
    assert {path.name for path in (tmp_path / "model/report").glob("*.png")} == pictures


@pytest.mark.parametrize("name", ["BertModel", "ModernBertModel"])
@pytest.mark.parametrize(("method", "mark"), [("lora", "lora_"), ("adapter", ".up."), ("prompt", "prompt_encoder")])
def test_a_peft_method_changes_and_saves_only_its_own_weights(
    tmp_path, cli, tokenizer, monkeypatch, name, method, mark
):
    changed, train = set(), trainer.train

    def watched(model, *rest):
        before = {name: weight.clone() for name, weight in model.net.named_parameters()}
        epoch = train(model, *rest)
        changed.update(name for name, weight in model.net.named_parameters() if not torch.equal(weight, before[name]))
        return epoch

    monkeypatch.setattr("bertforge.tasks.finetune.job.train", watched)
    encoder = save_encoder(tmp_path / "encoder", tokenizer, name)
    for task in ("pairs", "tagging", "qa"):
        file, out = write_rows(tmp_path / "rows.jsonl", task_rows(task, 40)), tmp_path / task
        changed.clear()
        tune(cli, encoder, file, out, f"method.name={method} train.epochs=1 --dev {file}")
        saved = load_file(out / f"{'own_weights' if method == 'adapter' else 'adapter_model'}.safetensors")
        in_file = {re.sub(r"(\.modules_to_save)?\.default", "", name) for name in changed}  # as peft names them
        in_file = {"prompt_embeddings" if name.startswith("prompt_encoder") else name for name in in_file}
        assert in_file <= saved.keys() and any(mark in name for name in changed)
        in_blocks = [name for name in saved if ".layer" in name or ".embeddings" in name]
        assert all("lora_" in name or ".up." in name or ".down." in name for name in in_blocks)
        assert not (out / "model.safetensors").exists()
        reported = json.loads((out / "report/scores.json").read_text())
        assert reported["trained_parameters"] == sum(tensor.numel() for tensor in saved.values())
        reopened = scores_of(cli, out, file)
        assert reopened["calibration_error"] == pytest.approx(reported["calibration_error"], abs=1e-6)


def test_unfreezing_goes_from_the_top_down(tmp_path, cli, tokenizer, colours, monkeypatch):
    stages = []
    encoder = save_encoder(tmp_path / "encoder", tokenizer, num_hidden_layers=6)
    loss_of = trainer._TrainedWeights.forward

    def forward(module, batch):
        weights = backbone_weights(module.task_model.hf_model)
        stages.append(
            {name.split(".")[2] if "layer." in name else "embeddings" for name, w in weights.items() if w.requires_grad}
        )
        return loss_of(module, batch)

    monkeypatch.setattr(trainer._TrainedWeights, "forward", forward)
    tune(cli, encoder, colours, tmp_path / "model", "method.name=unfreeze train.batch=64")
    assert stages == [{*"45"}] * 3 + [{*"2345"}] * 3 + [{*"012345", "embeddings"}] * 3
    before, after = (load_file(folder / "model.safetensors") for folder in (encoder, tmp_path / "model"))
    assert not any(torch.equal(tensor, after[f"bert.{name}"]) for name, tensor in before.items() if tensor.ndim == 2)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_full_and_merged_models_answer_alike_in_a_transformers_pipeline(tmp_path, cli, encoder, colours, method):
    model = plain = tmp_path / "model"
    tune(cli, encoder, colours, model, f"method.name={method}")
    if method == "lora":
        plain = tmp_path / "merged"
        assert cli("export", model, "--out", plain)[0] == 0
    ours = json_lines(cli("predict", model, colours, "--top-k=1")[1])[:20]
    temperature = json.loads((model / "task.json").read_text())["temperature"]
    classify = pipeline("text-classification", model=str(plain), top_k=None, function_to_apply="none")
    assert classify("a list " * 100, truncation=True)
    for row, theirs in zip(ours, classify([row["text"] for row in ours]), strict=True):
        probs = (torch.tensor([entry["score"] for entry in theirs]) / temperature).softmax(0)
        assert row["label"] == theirs[0]["label"]
        assert row["top"][0]["probability"] == pytest.approx(float(probs[0]), abs=1e-3)


def test_a_model_with_relative_positions_is_refused(tmp_path, cli, tokenizer, colours):
    file = save_encoder(tmp_path / "source", tokenizer, position_embedding_type="relative_key") / "model.safetensors"
    distances = {"encoder.layer.0.attention.self.distance_embedding.weight": torch.zeros(127, 16)}
    save_file(load_file(file) | distances, file)
    status, output = cli("finetune", file.parent, "--train", colours, "--out", tmp_path / "model")
    assert status == 1 and "relative position embeddings" in output


def test_a_peft_model_knows_its_backbone_and_shares_it(tmp_path, cli, tokenizer, colours):
    encoder = save_encoder(tmp_path / "encoder", tokenizer)
    for method in ("lora", "adapter"):
        tune(cli, encoder, colours, tmp_path / method, f"method.name={method} train.epochs=1")
    expected = scores_of(cli, tmp_path / "lora", colours)
    both = [open_task_model(str(tmp_path / method), CPU, share=True) for method in ("lora", "adapter")]
    first, second = (
        # peft also keeps a frozen copy of the head, which is no part of the backbone.
        {w.data_ptr() for name, w in model.net.named_parameters() if not w.requires_grad and "original_" not in name}
        for model in both
    )
    assert first == second and len(first) > 30

    encoder.rename(tmp_path / "moved")
    assert "--backbone" in cli("predict", tmp_path / "lora", colours)[1]
    assert scores_of(cli, tmp_path / "lora", colours, "--backbone", tmp_path / "moved") == expected
    again = f"method.name=lora train.epochs=1 window.length=20 --backbone {tmp_path / 'moved'}"
    tune(cli, tmp_path / "lora", colours, tmp_path / "again", again)
    assert json.loads((tmp_path / "again/task.json").read_text())["window"] == 20
    save_encoder(encoder, tokenizer, seed=1)
    assert "other weights" in cli("predict", tmp_path / "lora", colours)[1]


def test_an_interrupted_fine_tuning_resumes_to_the_same_weights(tmp_path, cli, encoder, colours, monkeypatch):
    tune(cli, encoder, colours, tmp_path / "whole", "train.keep=last")
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    on_save = trainer._Supervisor.on_save
    command = ["finetune", encoder, "--train", colours, "--out", tmp_path / "cut"]
    for last_step in (6, 13):  # within an epoch, and after its end

        def killed_while_saving(self, args, state, control, last_step=last_step, **more):
            if state.global_step == last_step:
                (tmp_path / f"cut/work/checkpoint-{last_step}/optimizer.pt").write_bytes(b"torn")
                raise KeyboardInterrupt
            on_save(self, args, state, control, **more)

        monkeypatch.setattr(trainer._Supervisor, "on_save", killed_while_saving)
        assert cli(*command, *QUICK.split(), "train.keep=last")[0] == 130
    assert "not finished" in cli("predict", tmp_path / "cut", colours)[1]
    assert "run.seed: 0 -> 1" in cli(*command, *QUICK.split(), "train.keep=last", "run.seed=1")[1]
    monkeypatch.undo()
    assert "Resuming after step 12" in tune(cli, encoder, colours, tmp_path / "cut", "train.keep=last")
    torch.testing.assert_close(
        *(load_file(tmp_path / n / "model.safetensors") for n in ("whole", "cut")), rtol=0, atol=0
    )
    assert "Training" not in tune(cli, encoder, colours, tmp_path / "cut", "train.keep=last")
    assert not (tmp_path / "cut/work").exists() and any((tmp_path / "cut/tensorboard").iterdir())


def test_a_fine_tuning_that_the_first_release_began_starts_again(tmp_path, cli, encoder, colours):
    tune(cli, encoder, colours, out := tmp_path / "model", "train.epochs=1")
    with edited_json(out / "finetune.json") as plan:
        del plan["format"], plan["task"]
    assert "Training" not in tune(cli, encoder, colours, out, "train.epochs=1")
    (out / "task.json").unlink()
    (out / "work/checkpoint-5").mkdir(parents=True)
    (out / "work/checkpoint-5/whole").touch()
    assert "starts again" in tune(cli, encoder, colours, out, "train.epochs=1") and (out / "task.json").exists()


def test_a_regression_learns_values_of_any_size_and_gives_them_in_a_transformers_pipeline(tmp_path, cli, encoder):
    rows = [row | {"score": 1e5 * row["score"] + 0.5} for row in task_rows("regression")]
    prices = write_rows(tmp_path / "prices.jsonl", rows)
    tune(cli, encoder, prices, tmp_path / "model", "train.epochs=8")
    tune(cli, tmp_path / "model", prices, tmp_path / "again", "train.epochs=1 method.name=lora")
    classify = pipeline("text-classification", model=str(tmp_path / "model"), function_to_apply="none")
    assert classify(rows[0]["text"])[0]["score"] == pytest.approx(rows[0]["score"], abs=3e4)
    assert scores_of(cli, tmp_path / "model", prices)["rmse"] < 2e4
    assert scores_of(cli, tmp_path / "again", prices)["rmse"] < 2e4


def test_the_best_epoch_is_kept(tmp_path, cli, encoder, colours, monkeypatch):
    by_epoch = []

    def second_is_best(model, windows, training):
        def score_dev():
            by_epoch.append(model.hf_model.classifier.weight.detach().clone())
            return Scored({"accuracy": float(len(by_epoch) == 2)}, [])

        return trainer.train(model, windows, training._replace(score_dev=score_dev))

    monkeypatch.setattr("bertforge.tasks.finetune.job.train", second_is_best)
    tune(cli, encoder, colours, tmp_path / "model")
    kept = load_file(tmp_path / "model/model.safetensors")["classifier.weight"]
    assert [torch.equal(kept, weight) for weight in by_epoch] == [False, True, False]


def test_mean_confidence_matches_dev_accuracy(tmp_path, cli, encoder):
    rows = [row for row in task_rows("classification", 400, seed=5) if row["label"] != "=plain"]
    colours = write_rows(tmp_path / "train.jsonl", rows)
    noisy = [
        row | {"label": "cold" if row["label"] == "warm" else "warm"} if n % 4 == 0 else row
        for n, row in enumerate(rows)
    ]
    tune(
        cli, encoder, colours, tmp_path / "model", f"train.epochs=10 --dev {write_rows(tmp_path / 'dev.jsonl', noisy)}"
    )
    confidences = [row["confidence"] for row in json_lines(cli("predict", tmp_path / "model", colours)[1])]
    assert sum(confidences) / len(confidences) == pytest.approx(0.75, abs=0.04)


def test_formulas_are_escaped_and_nothing_is_overwritten(tmp_path, cli, encoder, colours):
    assert "perturbed_accuracy" in tune(cli, encoder, colours, tmp_path / "model", "train.epochs=8 augment.share=0.5")
    (tmp_path / "new.txt").write_text('=HYPERLINK("x") grey\n\n中文 red; @b\n')
    command = ["predict", tmp_path / "model", tmp_path / "new.txt", "--out", tmp_path / "out.csv"]
    assert cli(*command)[0] == 0 and "already exists" in cli(*command)[1]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == ['\'=HYPERLINK("x") grey', "中文 red; @b"]
    assert "'=plain" in (tmp_path / "model/report/classes.csv").read_text()
    assert "already exists" in cli("finetune", encoder, "--train", colours, "--out", tmp_path)[1]
    pairs = write_rows(tmp_path / "pairs.jsonl", task_rows("pairs", 5))
    assert "takes one text" in cli("predict", tmp_path / "model", pairs)[1]


def test_a_checkpoint_can_be_fine_tuned_but_only_an_export_can_be_a_backbone(tmp_path, cli, reference, colours):
    tune(cli, f"{reference}@6", colours, tmp_path / "early", "train.epochs=1")
    tune(cli, reference, colours, tmp_path / "peft", "train.epochs=1 method.name=lora")
    assert scores_of(cli, tmp_path / "peft", colours)["rows"] == 200
    status, output = cli("finetune", f"{reference}@6", "--train", colours, "--out", tmp_path / "no", "method.name=lora")
    assert status == 1 and "--step 6" in output and not (tmp_path / "no").exists()


def test_glue_compares_checkpoints_in_parts(tmp_path, cli, reference):
    run = shutil.copytree(reference, tmp_path / "run")
    for step in (3, 6):
        shutil.rmtree(run / f"checkpoints/step-{step:08d}")
    layouts = {
        "CoLA": ("", "gj04\t{label}\t\t{text}"),
        "MRPC": ("\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n", '{label}\t1\t2\t"a\t{text}"'),
        "MNLI": ("index\tsentence1\tsentence2\tlabel1\tgold_label\n", "0\ta\t{text}\tx\t{label}"),
    }
    for task, (header, line) in layouts.items():
        rows = (
            line.format(text=row["text"], label=int(row["label"] == "warm")) for row in task_rows("classification", 24)
        )
        text = header + "\n".join(rows)
        (tmp_path / "glue" / task).mkdir(parents=True)
        for split in ("train", "dev", "dev_matched", "dev_mismatched"):
            (tmp_path / "glue" / task / f"{split}.tsv").write_text(text)
    command = ["glue", run, "--data", tmp_path / "glue", "--checkpoints", "--seeds", 2, "--out", tmp_path / "out"]
    command += ["train.epochs=1", "window.length=32"]
    assert "6 of 12 results" in cli(*command, "--task", "1/2")[1]
    status, output = cli(*command, "--task", "2/2")
    assert status == 0 and "| Model | CoLA (mcc) | MRPC (F1) | MNLI m/mm (accuracy) | Mean |" in output
    table = (tmp_path / "out/table.md").read_text().splitlines()
    assert [line.split()[1] for line in table[2:4]] == [f"{run}@9", f"{run}@12"] and table[2].count("±") == 4
    assert not list((tmp_path / "out").rglob("*.safetensors"))
    assert "no folder RTE" in cli(*command, "--tasks", "rte")[1]


@pytest.mark.hub
def test_public_models_find_an_answer_and_an_entity_after_token_512(tmp_path, cli):
    text = "The river runs past the mill, and the boats wait below it. " * 60 + "The mill was built by Siemens."
    question = write_rows(tmp_path / "question.jsonl", [{"question": "Who built the mill?", "context": text}])
    (answer,) = json_lines(cli("predict", "distilbert/distilbert-base-cased-distilled-squad", question)[1])
    (tagged,) = json_lines(cli("predict", "dslim/bert-base-NER", write_rows(tmp_path / "a.jsonl", [{"text": text}]))[1])
    span = {"start": text.index("Siemens"), "end": len(text) - 1}
    assert answer.items() >= {"answer": "Siemens", **span}.items()
    assert tagged["entities"] == [{"text": "Siemens", "label": "ORG", **span}]


def test_a_model_learns_to_abstain_from_questions_without_an_answer(tmp_path, cli, encoder):
    rows = task_rows("qa", 100)
    rows += [row | {"context": row["context"].replace(row["answers"]["text"][0], "a"), "answers": []} for row in rows]
    tune(cli, encoder, write_rows(tmp_path / "a.jsonl", rows), tmp_path / "model", "train.epochs=4")
    answers = api.load(tmp_path / "model").predict([("which one", "the red list"), ("which one", "the a list")])
    assert [one["answer"] for one in answers] == ["red", ""]
