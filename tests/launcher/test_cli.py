import json
import subprocess
import sys

import pytest
from support import BIN, ROOT, metrics, refused, small, small_overrides


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pretrain tiny train.stpes=5", "no setting train.stpes. Did you mean train.steps?"),
        ("pretrain tiny lr=1", "Did you mean optimizer.lr?"),
        ("pretrain tiny train.steps", "section.key=value"),
        ("pretrain tiny train.steps=many", "train.steps=many: Input should be a valid integer"),
        ("pretrain tiny model.arch=gpt", "'bert', 'preln', 'modern'"),
        ("pretrain tiny model.heads=3", "multiple of model.heads"),
        ("pretrain tiny data.seq_len=1024", "longer than the model's 512 positions"),
        ("pretrain tinny", "Did you mean tiny?"),
        ("pretrain tiny", "bertforge prepare TEXT... --tokenizer tokenizer --out corpus"),
        ("pretrain tiny data.corpus=empty.txt", "not a prepared corpus"),
        ("tokenizer empty.txt --out out", "no text"),
        ("tokenizer emtpy.txt --out out", "Did you mean empty.txt?"),
        ("tokenizer bad.jsonl --out out", "bad.jsonl, line 2: not valid JSON"),
        ("tokenizer bad.jsonl --out out --vocab-size 3", "--vocab-size"),
        ("prepare bad.jsonl --tokenizer ./nowhere --out out", "does not exist"),
        ("prepare bad.jsonl --tokenizer . --out out", "Cannot open . as a tokenizer"),
        ("export nowhere --out out", "not a run directory"),
        ("fill-mask ./nowhere text", "does not exist"),
        ("pretrian tiny", "Did you mean pretrain?"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, monkeypatch, cli, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{oops\n')
    status, output = cli(*command.split())
    assert status != 0 and message in output and output.lower().count("error:") == 1
    assert len(list(tmp_path.iterdir())) == 2


def test_more_ranks_than_rows(tmp_path, corpus):
    assert "without a row" in refused(small(corpus, tmp_path, "train.global_batch=1"), ranks=2)


def test_inspect_counts_all_splits(cli, corpus):
    facts = json.loads(cli("inspect", corpus.path, "--json")[1])
    assert facts["documents"] == 600
    assert facts["tokens"] == corpus.manifest.count_tokens("train") + facts["held_out_tokens"]


def imported_by(code):
    listing = f"import sys, atexit; atexit.register(lambda: print(*sys.modules)); {code}"
    return set(
        subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True, check=True).stdout.split()
    )


def test_help_imports_nothing_slow():
    modules = imported_by("from bertforge.launcher.cli import main; main(['pretrain', '--help'])")
    assert "train.steps" in modules and modules.isdisjoint({"torch", "transformers", "deepspeed", "pyarrow"})


def test_no_command_downloads_gpu_kernels(monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "1")
    assert "is:0" in imported_by("import os, bertforge.launcher.cli; print('is:' + os.environ['USE_HUB_KERNELS'])")


def test_training_does_not_import_transformers():
    modules = imported_by("import bertforge.api, bertforge.train.job")
    assert "deepspeed" in modules and modules.isdisjoint({"transformers", "datasets"})


def test_pretrain_starts_its_own_ranks(tmp_path, corpus):
    command = [BIN / "bertforge", "pretrain", "tiny", "--ranks", "2", *small_overrides(corpus, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "2 x CPU" in result.stdout and (tmp_path / "export/model.safetensors").exists()


def test_the_deepspeed_launcher_runs_the_demo_without_a_compiler(tmp_path, free_port):
    command = [
        BIN / "deepspeed",
        "--num_gpus=2",
        f"--master_port={free_port}",
        ROOT / "launcher/run.py",
        "train.steps=3",
    ]
    environment = {"PATH": str(BIN), "HOME": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    for expected in ("2 x CPU", "mask 1:", "tensorboard --logdir runs/demo/tensorboard", "bertforge prepare"):
        assert expected in result.stdout
    assert list(metrics(tmp_path / "runs/demo")) == [1, 3]
