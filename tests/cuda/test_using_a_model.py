"""Fine-tuning, prediction and serving on the stand-in device, without a network."""

import subprocess

import httpx
import pytest
from support import wait_until
from task_support import COLOURS, dialogue_rows, json_lines, save_encoder, slot_rows, task_rows, write_rows

pytestmark = pytest.mark.stand_in


def run(device, *arguments):
    status, output, report = device.run(*arguments)
    assert status == 0 and "Traceback" not in output, output
    assert report["all"]["launch matmul"]
    return output


def test_finetune_predict_and_serve(stand_in, tokenizer, tmp_path, free_port):
    device = stand_in()
    encoder = save_encoder(tmp_path / "encoder", tokenizer, "ModernBertModel")
    rows, tuned = write_rows(tmp_path / "rows.jsonl", task_rows("classification")), tmp_path / "tuned"
    run(device, "finetune", encoder, "--train", rows, "--out", tuned, "train.epochs=1", "window.length=32")
    assert len(json_lines(run(device, "predict", tuned, rows))) == 200

    with subprocess.Popen(device.command("serve", tuned, "--port", free_port, "--state", tmp_path / "state")) as server:

        def answers():
            assert server.poll() is None
            try:
                return httpx.get(f"http://127.0.0.1:{free_port}/ready").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(answers)
            answer = httpx.post(f"http://127.0.0.1:{free_port}/predict", json={"text": "a red list"})
        finally:
            server.terminate()
    assert answer.json()["label"] in COLOURS


@pytest.mark.parametrize("task", ["multilabel", "embedding", "intent_slots", "dialogue"])
def test_other_kinds_of_task(stand_in, tokenizer, tmp_path, task):
    own = {"intent_slots": slot_rows(40), "dialogue": dialogue_rows(10)}
    rows = write_rows(tmp_path / "rows.jsonl", own.get(task) or task_rows("classification", 40))
    arguments = ["--train", rows, "--out", tmp_path / "tuned", f"data.task={task}", "train.epochs=1"]
    assert "The model is in" in run(stand_in(), "finetune", save_encoder(tmp_path / "encoder", tokenizer), *arguments)


def test_glue(stand_in, tokenizer, tmp_path):
    (tmp_path / "glue/SST-2").mkdir(parents=True)
    for split in ("train", "dev"):
        (tmp_path / f"glue/SST-2/{split}.tsv").write_text("sentence\tlabel\nred\t1\nblue\t0\n")
    encoder = save_encoder(tmp_path / "encoder", tokenizer)
    arguments = ["--data", tmp_path / "glue", "--seeds=1", "--out", tmp_path / "results", "window.length=32"]
    assert "SST-2 (accuracy)" in run(stand_in(), "glue", encoder, *arguments)
