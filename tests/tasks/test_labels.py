"""What a model learns from rare classes, several labels, one more label, and words that raw text splits otherwise."""

import json
import random
from collections import Counter

import pytest
import torch
from seqeval.metrics import f1_score
from sklearn.metrics import f1_score as f1_of_matrices
from task_support import (
    COLOURS,
    filler,
    json_lines,
    multilabel_rows,
    save_encoder,
    scores_of,
    task_rows,
    tune,
    write_rows,
)
from transformers import BertTokenizer, pipeline

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.tasks.examples import Example, tagged
from bertforge.tasks.finetune.classes import split_off_dev
from bertforge.tasks.kinds import get_kind
from bertforge.tasks.kinds.spans import spans_of
from bertforge.tasks.models.opening import open_task_model
from bertforge.tasks.models.spec import Spec
from bertforge.tasks.scores import score
from bertforge.tasks.windows import Output, Windows


def rows_of(word, label, count, seed=0):
    rng = random.Random(seed)
    return [{"text": " ".join([*filler(rng), word, *filler(rng)]), "label": label} for _ in range(count)]


def test_the_dev_split_is_stratified_and_leaves_each_class_rows():
    sizes = {"a": 100, "b": 50, "c": 30, "d": 3, "e": 1}
    examples = [Example(f"{label} {n}", label=label) for label, size in sizes.items() for n in range(size)]
    for fraction in (0.1, 0.9):
        train, dev = split_off_dev(examples, get_kind("classification"), fraction)
        counts = Counter(one.label for one in dev)
        assert {one.label for one in train} == sizes.keys() and len(train + dev) == len(examples)
        assert [counts[label] for label in "abc"] == [round(fraction * sizes[label]) for label in "abc"]


def test_an_embedders_dev_set_has_two_rows_of_a_small_class_or_none():
    examples = [Example(f"{label} {n}", label=str(label)) for label in range(30) for n in range(5)]
    counts = Counter(one.label for one in split_off_dev(examples, get_kind("embedding"), 0.1)[1])
    assert list(counts.values()).count(2) >= 5


def test_a_rare_class_is_learnt_and_one_that_is_not_is_named(tmp_path, cli, encoder):
    rows = task_rows("classification", 300) + rows_of("7 7 7", "rare", 3)
    output = tune(cli, encoder, write_rows(tmp_path / "a.jsonl", rows), tmp_path / "model", "train.epochs=5")
    assert "rare 22 times" in output and "never_predicted" not in output
    test = write_rows(tmp_path / "test.jsonl", task_rows("classification", 30, 1) + rows_of("7 7 7", "rare", 30, 1))
    assert scores_of(cli, tmp_path / "model", test)["accuracy"] > 0.9
    twins = [{"text": "a", "label": "often"}] * 100 + [{"text": "a", "label": "seldom"}] * 2 + rows_of("red", "x", 50)
    dev = write_rows(tmp_path / "dev.jsonl", twins[-5:])
    tune(cli, encoder, write_rows(tmp_path / "b.jsonl", twins), tmp_path / "twins", f"--dev {dev}")
    assert json.loads((tmp_path / "twins/report/scores.json").read_text())["never_predicted"] == ["seldom"]


@pytest.mark.parametrize("method", ["full", "lora"])
def test_known_labels_keep_what_they_have_learnt(tmp_path, cli, encoder, method):
    old, method = write_rows(tmp_path / "old.jsonl", task_rows("classification")), f"method.name={method}"
    tune(cli, encoder, old, tmp_path / "old", f"{method} train.epochs=8")
    more = write_rows(tmp_path / "more.jsonl", task_rows("classification", 60) + rows_of("7 7 7", "a new one", 20))
    tune(cli, tmp_path / "old", more, tmp_path / "still", f"{method} optimizer.lr=1e-9 optimizer.head_lr=1e-9")
    before, after = (json_lines(cli("predict", tmp_path / name, old)[1]) for name in ("old", "still"))
    assert sum(one["label"] == other["label"] for one, other in zip(before, after, strict=True)) > 0.9 * len(before)
    heads = (
        open_task_model(str(tmp_path / name), torch.device("cpu")).output_layers()[-1] for name in ("old", "still")
    )
    torch.testing.assert_close(*(head.weight[:3] for head in heads))
    assert json.loads((tmp_path / "still/task.json").read_text())["labels"] == [*sorted(COLOURS), "a new one"]
    if method.endswith("full"):  # on a random backbone, LoRA is too slow to learn a word that it has never seen
        tune(cli, tmp_path / "old", more, tmp_path / "new", "train.epochs=8")
        assert min(scores_of(cli, tmp_path / "new", file)["accuracy"] for file in (old, more)) > 0.9


@pytest.mark.parametrize("task", ["classification", "tagging", "multilabel"])
def test_a_new_label_is_predicted_before_any_training(tmp_path, cli, encoder, task):
    rows = multilabel_rows() if task == "multilabel" else task_rows(task)
    old = [row for row in rows if "grey" not in str(row)]
    tune(cli, encoder, write_rows(tmp_path / "old.jsonl", old), tmp_path / "old", "train.epochs=4")
    still = "optimizer.lr=1e-9 optimizer.head_lr=1e-9 train.epochs=1"
    tune(cli, tmp_path / "old", write_rows(tmp_path / "all.jsonl", rows), tmp_path / "new", still)
    assert "=plain" not in json.loads((tmp_path / "new/report/scores.json").read_text()).get("never_predicted", [])


def test_a_model_remembers_its_columns_and_is_scored_on_a_data_sets_test_split(tmp_path, cli, encoder):
    rows = [
        {"text": "a", "body": row["text"], "label": "x", "mood": row["label"]} for row in task_rows("classification")
    ]
    (tmp_path / "set").mkdir()
    file, _ = write_rows(tmp_path / "set/train.jsonl", rows), write_rows(tmp_path / "set/test.jsonl", rows[:30])
    tune(cli, encoder, file, tmp_path / "model", "data.text=body data.label=mood train.epochs=6")
    assert scores_of(cli, tmp_path / "model", file)["accuracy"] > 0.9
    assert json_lines(cli("predict", tmp_path / "model", file)[1])[0]["text"] == rows[0]["body"]
    data_set = f"hf:{tmp_path / 'set'}"
    assert scores_of(cli, tmp_path / "model", data_set)["rows"] == 30
    assert scores_of(cli, tmp_path / "model", data_set, "--split=train")["rows"] == 200


def test_several_labels_are_learnt_scored_and_ranked(tmp_path, cli, encoder):
    model, rows = tmp_path / "model", multilabel_rows(60, seed=1)
    tune(cli, encoder, write_rows(tmp_path / "a.jsonl", multilabel_rows(300)), model, "train.epochs=16")
    rows[0]["labels"], rows[1]["labels"] = ["warm"], []
    test = write_rows(tmp_path / "test.jsonl", rows)
    predicted = json_lines(cli("predict", model, test, "--top-k=2")[1])
    matrices = ([[label in row["labels"] for label in COLOURS] for row in each] for each in (rows, predicted))
    found = scores_of(cli, model, test, "--report", tmp_path / "report")
    assert found["micro_f1"] == pytest.approx(f1_of_matrices(*matrices, average="micro")) and found["micro_f1"] > 0.9
    assert (tmp_path / "report/classes.csv").read_text().count("\n") == 4
    theirs = pipeline("text-classification", model=str(model), top_k=2)([row["text"] for row in rows[:5]])
    for ours, ranked in zip(predicted[:5], theirs, strict=True):
        assert ours["top"] == [
            {"label": one["label"], "probability": pytest.approx(one["score"], abs=1e-4)} for one in ranked
        ]
    (model / "task.json").unlink(), (model / "finetune.json").unlink()
    assert sorted(api.load(model).predict(["the red blue"])[0]["labels"]) == ["cold", "warm"]


def test_thresholds_are_fitted_to_the_dev_set():
    spec, kind = Spec(kind="multilabel", labels=["shy", "bold"], window=16, overlap=0), get_kind("multilabel")
    dev = [Example("", labels=("shy", "bold") if n % 2 else ()) for n in range(60)]
    outputs = [Output(None, [torch.tensor([0.2, 0.9] if n % 2 else [0.1, 0.7]).logit().numpy()]) for n in range(60)]
    shy, bold = kind.fit_thresholds(spec, dev, outputs)
    assert 0.1 < shy <= 0.21 and 0.69 < bold <= 0.9


@pytest.mark.parametrize(
    ("entity", "others", "gap"),
    [
        (["@mary"], ["don't", "the", "list", "so-so"], " "),
        (["a-b", "x.y"], ["the", "list", "is", "b"], " "),
        (["北京"], ["我们", "在", "上面", "东西"], ""),
        (list("서울"), list("에서가다"), ""),
    ],
    ids=["mention", "punctuation", "chinese words", "korean characters"],
)
def test_the_entities_of_raw_text_are_as_good_as_the_score_says(tmp_path, cli, entity, others, gap):
    characters = sorted({*"".join(entity + others)})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{one}" for one in characters)]
    tokenizer = BertTokenizer(vocab={token: n for n, token in enumerate(vocabulary)}, do_lower_case=False)
    rng, rows = random.Random(0), []
    for _ in range(240):
        before, after = (rng.choices(others, k=rng.randint(1, 3)) for _ in range(2))
        tags = ["O"] * len(before) + ["B-X"] + ["I-X"] * (len(entity) - 1) + ["O"] * len(after)
        rows.append({"tokens": before + entity + after, "tags": tags})
    train, test = write_rows(tmp_path / "a.jsonl", rows[40:]), write_rows(tmp_path / "b.jsonl", rows[:40])
    tune(cli, save_encoder(tmp_path / "encoder", tokenizer), train, tmp_path / "model", "train.epochs=12")
    served = api.load(tmp_path / "model").predict([gap.join(row["tokens"]) for row in rows[:40]])
    found = [one["text"] for prediction in served for one in prediction["entities"]]
    f1 = 2 * found.count(gap.join(entity)) / (40 + len(found))
    assert scores_of(cli, tmp_path / "model", test)["f1"] == pytest.approx(f1) and f1 > 0.9


def test_entity_f1_is_that_of_seqeval():
    rng = random.Random(0)
    truth, predicted = ([rng.choices(["O", "B-X", "I-X", "B-Y", "I-Y"], k=6) for _ in range(50)] for _ in range(2))
    examples = [tagged("abcdef", tags) for tags in truth]
    predictions = [
        {"entities": [span._asdict() for span in spans_of(examples[0].words, tags)], "confidence": 1}
        for tags in predicted
    ]
    assert score("tagging", examples, predictions).scores["f1"] == pytest.approx(f1_score(truth, predicted))


@pytest.mark.parametrize(("text", "entity"), [("#VisitParis", "Paris"), ("see A123", "123"), ("서울에서", "서울")])
def test_a_corrected_entity_may_lie_inside_a_word_but_must_match_its_offsets(text, entity):
    spec, kind = Spec(kind="tagging", labels=["B-X", "I-X", "O"], window=16, overlap=0), get_kind("tagging")
    given = {"label": "X", "text": entity, "start": text.index(entity), "end": text.index(entity) + len(entity)}
    example = kind.correct(Example(text), [given], spec)
    assert spans_of(example.words, example.tags) == [("X", given["start"], given["end"])]
    assert kind.fit_spec(spec, [example], [])["splits_words"]
    for wrong in ([given | {"text": "other"}], [given | {"start": -1}], [given | {"end": 99}], [given, given]):
        with pytest.raises(UserError):
            kind.correct(Example(text), wrong, spec)


def test_a_question_answering_model_from_elsewhere_abstains_and_keeps_its_version(tmp_path, tokenizer):
    folder = save_encoder(tmp_path, tokenizer, "BertForQuestionAnswering")
    model = open_task_model(str(folder), torch.device("cpu"))
    encoded = Windows(model.tokenizer, model.spec).encode(example := Example("which", "the list"))
    logits = torch.zeros(len(encoded.windows[0].ids), 2).index_fill(0, torch.tensor(0), 5).numpy()
    assert model.kind.decode(example, Output(encoded, [logits]), model.spec)["answer"] == ""
    version, model.spec = model.version(), model.spec.model_copy(update={"may_abstain": False, "whole_markers": False})
    assert model.version() == version
