"""The Python API, as its page in the manual describes it."""

import inspect
import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest
from support import ROOT, checkpoints, logged_steps, small_overrides, wait_until, write_json_lines
from task_support import QUICK, json_lines, save_encoder, task_rows, write_rows

from bertforge import api
from bertforge.common.signals import STOP_SIGNALS, stop_requested
from bertforge.data.corpus import open_corpus

PAGE = (ROOT / "docs/api.md").read_text()


def test_the_example_runs_as_a_script_without_a_main_guard(tmp_path, documents):
    (tmp_path / "my_text").mkdir()
    write_json_lines(tmp_path / "my_text/a.jsonl", documents[:200])
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(f"card {n},{'ab'[n % 2]}\n" for n in range(20)))
    example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    (tmp_path / "script.py").write_text(example.replace('"train.steps": 200', '"train.steps": 2'))
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "WARNING" not in result.stdout + result.stderr, result.stderr
    assert result.stdout.count("Wrote tokenizer") == result.stdout.count("Finished at step 2") == 1
    assert "probability=" in result.stdout and result.stdout.splitlines()[-1].startswith("[{'label': '")


def test_the_page_gives_every_signature():
    functions = [getattr(api, name) for name in api.__all__ if name.islower()]
    methods = [method for name, method in vars(api.Model).items() if inspect.isfunction(method) and name[0] != "_"]
    assert len(functions) == 8 and len(methods) == 6
    for function in functions + methods:
        written = re.search(rf"`{function.__name__}\((.*?)\)` \|", PAGE)[1].replace("*, ", "").split(", ")
        assert written == [name for name in inspect.signature(function).parameters if name != "self"]


def test_an_interrupt_saves_raises_and_leaves_the_callers_signals_as_they_were(tmp_path, corpus):
    def interrupt():
        wait_until(lambda: logged_steps(tmp_path) >= 2)
        os.kill(os.getpid(), signal.SIGINT)

    handlers = list(map(signal.getsignal, STOP_SIGNALS))
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        api.pretrain("tiny", small_overrides(corpus, tmp_path, "train.steps=100000"))
    assert len(checkpoints(tmp_path)) == 1 and not (tmp_path / "export").exists()
    assert list(map(signal.getsignal, STOP_SIGNALS)) == handlers and not stop_requested()
    with pytest.raises(api.UserError, match="Pretraining failed"):
        api.pretrain("tiny", small_overrides(corpus, tmp_path, "run.seed=1"))


def test_a_model_gives_the_answers_of_the_commands(tmp_path, cli, tokenizer):
    rows = task_rows("qa", 40)
    file, encoder = write_rows(tmp_path / "rows.jsonl", rows), save_encoder(tmp_path / "encoder", tokenizer)
    scores = api.finetune(encoder, file, tmp_path / "model", [*QUICK.split(), "train.epochs=1"], dev=file)
    model, printed = api.load(tmp_path / "model"), json_lines(cli("predict", tmp_path / "model", file)[1])
    answers = model.predict([(row["question"], row["context"]) for row in rows])
    assert all(answer.items() <= line.items() for answer, line in zip(answers, printed, strict=True))
    assert (
        model.evaluate(file)["f1"]
        == scores["f1"]
        == json.loads((tmp_path / "model/report/scores.json").read_text())["f1"]
    )
    for wrong, message in ((["one text"], "question and context"), ("a string", "a list of inputs")):
        with pytest.raises(api.UserError, match=message):
            model.predict(wrong)
    with pytest.raises(api.UserError, match="no head for a task"):
        api.load(encoder).predict(["a"])


def test_a_source_says_how_inputs_are_read(tmp_path, tokenizer_dir):
    (tmp_path / "posts.csv").write_text("id,post\n1,the list\n2,a name\n3,返回\n", encoding="gb18030")
    source = api.Source((tmp_path / "posts.csv",), text_field="post", encoding="gb18030")
    corpus = api.prepare(source, tokenizer_dir, tmp_path / "corpus", held_out=0, max_lost=1, workers=1)
    assert open_corpus(corpus).manifest.count_documents("train") == 3
