import shutil

import pytest

from bertforge import api


@pytest.mark.parametrize(
    "command",
    [
        "pretrain tiny data.corpus={corpus} run.dir=s3://bucket/run",
        "pretrain tiny data.corpus={corpus}:1,s3://bucket/run:2",
        "pretrain tiny data.corpus={corpus} run.from=s3://bucket/run",
        "pretrain continue data.corpus={corpus} model.init_from=s3://bucket/run",
        "tokenizer {text} --out s3://bucket/run",
        "prepare {text} --tokenizer {corpus}/tokenizer --out s3://bucket/run",
        "export {run} --out s3://bucket/run",
        "finetune {run} --train {text} --out s3://bucket/run",
        "fill-mask s3://bucket/run [MASK]",
        "slurm --out s3://bucket/run",
        "review --out a.csv --state s3://bucket/run",
    ],
)
def test_a_url_is_refused_where_only_a_path_works(tmp_path, monkeypatch, cli, corpus, text_file, reference, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bertforge.launcher.commands.pretrain.watch_signals", lambda: None)
    status, output = cli(*command.format(corpus=corpus.path, text=text_file, run=reference).split())
    assert status == 1 and "s3://bucket/run is a URL" in output and not list(tmp_path.iterdir())


def test_the_api_refuses_a_url_too(reference):
    with pytest.raises(api.UserError, match="is a URL"):
        api.export(reference, "gs://bucket/model")


def test_a_path_that_exists_wins_over_a_step(tmp_path, cli, reference):
    shutil.copytree(reference, tmp_path / "lr@3")
    literal, at_step, original = (
        cli("fill-mask", name, "The [MASK].") for name in (tmp_path / "lr@3", tmp_path / "lr@3@6", reference)
    )
    assert literal == original != at_step and literal[0] == at_step[0] == 0
