"""`bertforge plan`. The forecast that it relies on is tested with the doctor."""

import json
import re

import pytest
from source_support import save_random
from support import metrics, prepare, train

from bertforge import api
from bertforge.common.gpus import GPUS, peak_flops
from bertforge.data.stream.mixture import open_mixture
from bertforge.launcher import checks
from bertforge.recipes.loader import load_settings
from bertforge.train.checkpoint.resume import require_rows_for_all_ranks
from bertforge.train.estimates import footprint, forecast


def described_as(folder, corpus, tokens, document_length=1_000):
    """Copy only the manifest, which is all that a plan reads, and give it another size."""
    manifest = json.loads((corpus.path / "manifest.json").read_bytes())
    manifest["splits"]["train"] = [manifest["splits"]["train"][0] | {"tokens": tokens}]
    manifest |= {"tokens": tokens, "length_histogram": [0] * (document_length.bit_length() - 1) + [1]}
    manifest["tokenizer"]["size"] = 30_522
    folder.mkdir()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def planned(tmp_path, path, *changes, name="plan", **budget):
    figures = api.plan([f"data.corpus={path}", *changes], tmp_path / f"{name}.yaml", **budget)
    return figures, load_settings(str(tmp_path / f"{name}.yaml"), [])


def predicted_hours(settings, gpu, count):
    precision, rows, _ = footprint.choices_for_gpu(GPUS[gpu], count, settings, 30_522)
    cluster = forecast.Cluster(count, forecast.NETWORKS["200 Gb/s InfiniBand"])
    return (
        forecast.run_seconds(settings, 30_522, precision, cluster, peak_flops(GPUS[gpu].name, precision), rows) / 3600
    )


@pytest.mark.parametrize("tokens", [10**6, 3 * 10**8, 10**11])
@pytest.mark.parametrize(
    ("gpu", "count", "hours"), [("v100", 1, 1), ("a100", 16, 24), ("v100", 64, 4), ("a100", 256, 24)]
)
def test_a_plan_fits_its_gpus_its_time_and_its_corpus(tmp_path, corpus, tokens, gpu, count, hours):
    path = described_as(tmp_path / "corpus", corpus, tokens)
    figures, settings = planned(tmp_path, path, gpu=gpu, gpus=count, hours=hours)
    require_rows_for_all_ranks(settings, open_mixture(path), count)
    assert "an estimated" in checks._memory(settings, 30_522, GPUS[gpu], count)
    needed, epochs = (
        predicted_hours(settings, gpu, count),
        settings.schedules.tokens_through(settings.train.steps) / tokens,
    )
    assert needed < hours and epochs <= 40 and (needed > 0.8 * hours or epochs > 39)
    assert settings.model.dropout == (0.1 if epochs > 10 else 0)
    efficiency = predicted_hours(settings, gpu, 1) / (count * needed)
    assert figures["efficiency"] == pytest.approx(efficiency) and not figures["timed"]
    assert efficiency >= 0.7 or 0 < figures["fewer_gpus"] < count


def test_the_command_prints_reasons_and_sbatch(tmp_path, corpus, cli):
    path, out = described_as(tmp_path / "corpus", corpus, 10**11), tmp_path / "my plan.yaml"
    command = "plan", f"data.corpus={path}", "--gpu=A100", "--gpus=12", "--hours=48", f"--out={out}"
    status, output = cli(*command)
    assert status == 0 and re.findall(r"^(\w.*?)  ", output, re.MULTILINE) == [
        *("Size", "Steps", "Batch", "Learning rate", "Phases", "Time")
    ]
    assert "A predicted" in output and "24 layers of 1024" in output
    assert (
        f"sbatch --nodes=2 --gres=gpu:6 --ntasks-per-node=6 --time=48:00:00 slurm/pretrain_large.sh '{out}'" in output
    )
    written = out.read_text()
    assert written.startswith("# Size") and cli(*command)[0] == 1 and out.read_text() == written


def test_a_small_corpus_is_told_of_fewer_gpus_and_of_public_models(tmp_path, corpus, capsys):
    path = described_as(tmp_path / "corpus", corpus, 10**7, document_length=20)
    figures, settings = planned(tmp_path, path, gpu="a100", gpus=64, hours=24)
    assert figures["fewer_gpus"] == 1 and "model.init_from=NAME" in capsys.readouterr().out
    assert len(settings.schedules.phases) == 1 and "--time=0:" in figures["command"]


def test_a_slow_network_gets_a_larger_batch(tmp_path, corpus):
    path = described_as(tmp_path / "corpus", corpus, 10**11)
    slow, fast = (planned(tmp_path, path, name=n, gpu="a100", gpus=32, hours=24, network=n)[1] for n in (25, 1_600))
    assert slow.train.global_batch > fast.train.global_batch


def test_the_most_repeated_corpus_of_a_mixture_limits_the_epochs(tmp_path, corpus):
    few, many = (described_as(tmp_path / str(tokens), corpus, tokens) for tokens in (10**6, 10**10))
    assert planned(tmp_path, f"{few}:1,{many}:3", gpu="a100", hours=24)[0]["tokens"] == pytest.approx(160e6, rel=0.01)


def test_given_settings_are_kept(tmp_path, corpus):
    path = described_as(tmp_path / "corpus", corpus, 10**9)
    changes = "model.arch=bert model.hidden=256 data.seq_len=64 train.global_batch=100 run.dir=mine card.language=no"
    _, settings = planned(tmp_path, path, *changes.split(), gpu="v100", gpus=4, hours=2)
    assert [(phase.seq_len, phase.global_batch) for phase in settings.schedules.phases] == [(64, 100)]
    assert (settings.model.hidden, settings.optimizer.lr, settings.card.language) == (256, 1e-4, "no")
    assert str(settings.run.dir) == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--hours=0 --gpu=a100", "above 0"),
        ("--hours=nan --gpu=a100", "above 0"),
        ("--hours=0.00001 --gpu=a100", "Raise --hours"),
        ("--hours=1 --gpu=a100 train.epochs=3", "Leave train.epochs out"),
        ("--hours=1 --gpu=a100 run.from=old", "model.init_from"),
        ("--hours=1 --gpu=a100 --gpus=8 train.global_batch=4", "without a row"),
        ("--hours=1 --gpu=v100 train.precision=bf16", "takes fp16"),
        ("--hours=1 --gpus=16", "--gpu a100"),
        ("--hours=1 --gpu=a100 data.corpus=nowhere", "no corpus at nowhere"),
    ],
)
def test_bad_requests(tmp_path, corpus, cli, arguments, message):
    status, output = cli("plan", f"data.corpus={corpus.path}", *arguments.split(), f"--out={tmp_path}/plan.yaml")
    assert status == 1 and message in output and not any(tmp_path.iterdir())


def test_a_student_is_timed_here_and_its_recipe_trains(tmp_path, documents, tokenizer):
    corpus, source = prepare(tmp_path, documents[:12], tokenizer), save_random(tmp_path / "source", tokenizer)
    changes = f"model.init_from={source} model.layers=1 distill.teacher={source} data.seq_len=32 run.dir={tmp_path}/run"
    figures, settings = planned(tmp_path, corpus.path, *changes.split(), hours=1)
    assert figures["timed"] and figures["command"] == f"bertforge pretrain {tmp_path}/plan.yaml"
    assert (settings.model.layers, settings.model.hidden, settings.optimizer.lr) == (1, 32, 2e-4)
    train(settings)
    assert max(metrics(tmp_path / "run", "tokens").values()) == pytest.approx(figures["tokens"], rel=0.05)
