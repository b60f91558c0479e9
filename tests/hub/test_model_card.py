"""The model cards of exports and of fine-tuned models, as the Hub's client reads them."""

import shutil

import pytest
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt
from support import SMALL, small, train
from task_support import save_encoder, task_rows, tune, write_rows

from bertforge.recipes.loader import load_settings

HUB_NAME, COMMIT = "someone/tiny-bert", "1" * 40
ODD_TEXT = "other\n---\nbase_model: x # {a}: 'b'"


def metadata(folder):
    return ModelCard.load(folder / "README.md").data.to_dict()


@pytest.fixture
def source(tmp_path, tokenizer):
    return save_encoder(tmp_path / "source", tokenizer, "BertForPreTraining")


@pytest.fixture
def downloaded(tmp_path, source, monkeypatch):
    """Put the source into an offline cache of the Hub, under HUB_NAME."""
    repository = tmp_path / "cache" / f"models--{HUB_NAME.replace('/', '--')}"
    shutil.copytree(source, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_an_export_names_a_base_model_only_if_that_is_on_the_hub(tmp_path, cli, corpus, source, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(source, HUB_NAME)  # a local folder whose path looks like a Hub name
    short = [setting for setting in SMALL.split() if not setting.startswith("model.")]
    changes = [f"model.init_from={HUB_NAME}", f"data.corpus={corpus.path}", f"run.dir={tmp_path / 'run'}"]
    train(load_settings("continue", [*short, *changes, "train.steps=0"]))
    shutil.rmtree(HUB_NAME)
    assert cli("export", "run", "--out", "moved")[0] == 0
    plain = {"library_name": "transformers", "pipeline_tag": "fill-mask", "tags": ["bertforge"]}
    assert metadata(tmp_path / "run/export") == metadata(tmp_path / "moved") == plain

    request.getfixturevalue("downloaded")
    assert cli("export", "run", "--out", "public")[0] == 0
    assert metadata(tmp_path / "public") == plain | {"base_model": HUB_NAME}


def test_the_language_and_the_licence_can_be_given_after_the_last_checkpoint(tmp_path, cli, reference):
    run = shutil.copytree(reference, tmp_path / "run")
    train(
        load_settings(str(run / "config.yaml"), [f"run.dir={run}", "card.language=no, zh", f"card.license={ODD_TEXT}"])
    )
    assert cli("export", run, "--out", tmp_path / "model")[0] == 0
    found = metadata(tmp_path / "model")
    assert (found["language"], found["license"]) == (["no", "zh"], ODD_TEXT) and "base_model" not in found
    (run / "config.yaml").unlink()
    assert cli("export", run, "--out", tmp_path / "without")[0] == 0


@pytest.mark.parametrize(("task", "tag"), [("tagging", "token-classification"), ("qa", "question-answering")])
def test_a_fine_tuned_model_has_a_card_without_local_paths(tmp_path, cli, source, task, tag):
    tune(cli, source, write_rows(tmp_path / "rows.jsonl", task_rows(task, 30)), tmp_path / "model", "train.epochs=1")
    assert metadata(tmp_path / "model") == {"library_name": "transformers", "pipeline_tag": tag, "tags": ["bertforge"]}
    text = (tmp_path / "model/README.md").read_text()
    assert "`f1` " in text and str(tmp_path) not in text


def test_a_lora_models_card_takes_later_settings_and_is_carried_into_its_export(tmp_path, cli, downloaded):
    labels = ["a|b", "`<img src=x>``", "[x](y) *z*", "c\\|d"]
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": f"a {n}", "label": labels[n % 4]} for n in range(24)])
    model, settings = tmp_path / "model", "train.epochs=1 method.name=lora"
    tune(cli, HUB_NAME, rows, model, f"{settings} card.language=en")
    with (model / "README.md").open("a") as card:
        card.write("My own notes.\n")
    assert "Training" not in tune(cli, HUB_NAME, rows, model, f"{settings} card.license=mit")
    expected = {"base_model": HUB_NAME, "language": ["en"], "license": "mit", "pipeline_tag": "text-classification"}
    assert metadata(model) == expected | {"library_name": "peft", "tags": ["bertforge"]}
    assert "My own notes." in (model / "README.md").read_text()

    assert cli("export", model, "--out", tmp_path / "merged")[0] == 0
    assert metadata(tmp_path / "merged") == metadata(model) | {"library_name": "transformers"}
    blocks = MarkdownIt().enable("table").parse(ModelCard.load(tmp_path / "merged/README.md").text)
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert {*labels} <= {span.content for span in spans if span.type == "code_inline"}


def test_a_licence_that_is_given_after_the_run_reaches_its_export(tmp_path, corpus, reference):
    run = shutil.copytree(reference, tmp_path / "run")
    train(small(corpus, run, "card.license=mit"))
    assert ModelCard.load(run / "export/README.md").data.license == "mit"
