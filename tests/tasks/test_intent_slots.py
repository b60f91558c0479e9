"""Intents with slots: their files, the model, its schema and its augmentation."""

import json
import random
import shutil

import pytest
from task_support import QUICK, read, scores_of, slot_rows, tune, write_rows
from transformers import pipeline

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.tasks.augment.copies import generated
from bertforge.tasks.augment.homophones import mistyped_by_sound
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.files.slot_files import without_markup
from bertforge.tasks.kinds.spans import true_spans
from bertforge.tasks.settings import FileSettings, FinetuneSettings

TEXT, TAGS = "fly to New York today", "O O B-city I-city B-day"
SPANS = [{"label": "city", "start": 7, "end": 15}, {"label": "day", "start": 16, "end": 21}]
CONLL = "".join(f"{word} {tag}\n" for word, tag in zip(TEXT.split(), TAGS.split(), strict=True))
SCHEMA = "intents:\n  paint: {required: [colour]}\n  wash: {allowed: [day]}\nslots: {day: date}\n"


def content(example):
    return example.text, example.label, [(slot, example.text[start:end]) for slot, start, end in true_spans(example)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", json.dumps({"text": TEXT, "intent": "book", "entities": SPANS})),
        ("a.jsonl", json.dumps({"text": TEXT, "label": "book", "spans": SPANS[::-1]})),
        ("a.jsonl", json.dumps({"text": TEXT, "intent": "book", "label": [[7, 15, "city"], [15, 21, "day"]]})),
        ("a.jsonl", json.dumps({"text": TEXT, "intent": "book", "slots": {"city": "new york", "day": "today"}})),
        ("a.jsonl", json.dumps({"tokens": TEXT.split(), "intent": "book", "tags": TAGS.split()})),
        ("a.csv", f"Text;Intent;Slots\n{TEXT};book;{TAGS}\n"),
        ("a.csv", f'text,intent,entities\n{TEXT},book,"{SPANS}"\n'),
        ("a.csv", "Tickets\n\ntext,intent\nfly to [New York](city) [today](day),book\n"),
        ("a.tsv", 'text\tintent\nfly to [New York](city:NYC) [today]{"entity": "day"}\tbook\n'),
        ("a.conll", f"# id = 1\n# intent = book\n{CONLL}"),
        ("a.txt", f"#Intent: book\n{CONLL}\n"),
    ],
    ids=range(11),
)
def test_every_layout_gives_the_same_example(tmp_path, name, text):
    (example,) = read(tmp_path, name, text, task="intent_slots").examples
    assert content(example) == (TEXT, "book", [("city", "New York"), ("day", "today")])


def test_three_files_are_read_in_step(tmp_path):
    for name, line in {"seq.in": f"{TEXT} ", "seq.out": TAGS, "label": "book"}.items():
        (tmp_path / name).write_text(f"\ufeff{line}\r\n\r\n{line}\r\n\r\n")
    file = read_task(str(tmp_path), FileSettings())
    assert file.kind == "intent_slots" and [one.location for one in file.examples] == ["line 1", "line 3"]
    assert content(file.examples[1]) == (TEXT, "book", [("city", "New York"), ("day", "today")])
    (tmp_path / "label").write_text("book\nbook\n")
    with pytest.raises(UserError, match=r"line 2 is empty or absent only in seq\.in"):
        read_task(str(tmp_path), FileSettings())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conll", f"# intent = book\n{CONLL}\n{CONLL}", "missing in 1 row: line 8"),
        ("a.conll", CONLL, "has no intents"),
        ("a.jsonl", json.dumps({"text": "fly", "intent": "a", "entities": SPANS}), "covers none"),
        ("a.jsonl", json.dumps({"text": TEXT, "intent": "a", "entities": SPANS * 2}), "overlap"),
        ("a.jsonl", json.dumps({"text": "a a", "intent": "a", "slots": {"x": "a"}}), "2 times"),
        ("a.csv", "text,intent,tags\nfly,a,urgent\n", "neither spans nor tags"),
    ],
    ids=range(6),
)
def test_a_faulty_row_is_named(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, text, task="intent_slots")


def test_files_that_had_another_kind_keep_it(tmp_path, capsys):
    assert read(tmp_path, "a.conll", f"# intent = book\n{CONLL}").kind == "tagging"
    assert (
        read(tmp_path, "a.jsonl", json.dumps({"text": TEXT, "intent": "a", "entities": SPANS})).kind == "classification"
    )
    assert capsys.readouterr().err.count("give data.task=intent_slots") == 2
    for more in ({"id": 1, "state": {"status": "open"}}, {"turns": [{"text": "b"}]}):
        file = read(tmp_path, "a.json", json.dumps([{"sentence": TEXT, "label": "a", **more}]))
        assert (file.kind, file.examples[0].text) == ("classification", TEXT)
    wrapped = {"entities": ["city"], "data": [{"tokens": TEXT.split(), "tags": TAGS.split()}]}
    assert read(tmp_path, "a.json", json.dumps(wrapped)).kind == "tagging"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("slots") / "rows.jsonl", slot_rows())


@pytest.fixture(scope="module")
def model(encoder, rows):
    api.finetune(encoder, rows, rows.with_name("model"), [*QUICK.split(), "data.task=intent_slots", "train.epochs=6"])
    return rows.with_name("model")


def test_one_pass_gives_the_intent_and_the_entities_that_a_pipeline_finds(tmp_path, cli, model):
    test = write_rows(tmp_path / "test.jsonl", slot_rows(50, seed=1))
    scores = scores_of(cli, model, test)
    assert [scores[name] for name in ("exact_match", "intent_accuracy", "slot_f1")] == [1, 1, 1]
    stock = pipeline("token-classification", model=str(model), aggregation_strategy="first")
    for row in api.load(model).predict_file(test, top_k=5)[:10]:
        theirs = [(one["entity_group"], one["start"], one["end"]) for one in stock(row["text"])]
        assert [(one["label"], one["start"], one["end"]) for one in row["entities"]] == theirs
        assert {one["label"] for one in row["top"]} == {"paint", "wash"} and "[" not in row["text"]


@pytest.mark.parametrize("method", ["lora", "adapter", "prompt"])
def test_a_peft_model_reopens_with_its_scores(tmp_path, encoder, rows, method):
    settings = [*QUICK.split(), "data.task=intent_slots", f"method.name={method}", "train.epochs=1"]
    trained = api.finetune(encoder, rows, tmp_path / "model", settings, dev=rows)
    reopened = api.load(tmp_path / "model").evaluate(rows)
    assert reopened == pytest.approx({name: trained[name] for name in reopened})


def test_a_model_remembers_its_column_of_slots_and_takes_no_absent_slots_for_none(tmp_path, cli, encoder, model):
    marked = ((without_markup(row["text"]), row["intent"]) for row in slot_rows(40))
    file = write_rows(tmp_path / "a.jsonl", [{"text": a, "intent": c, "notes": b} for (a, b), c in marked])
    trained = api.finetune(
        encoder, file, tmp_path / "own", [*QUICK.split(), "data.task=intent_slots", "data.slots=notes"], dev=file
    )
    assert scores_of(cli, tmp_path / "own", file)["slot_f1"] == trained["slot_f1"]
    blind = scores_of(cli, model, file)
    assert blind["exact_match"] == 1 and "slot_f1" not in blind


def test_predictions_obey_the_schema_in_the_models_folder(tmp_path, model):
    edited = shutil.copytree(model, tmp_path / "model")

    def answers(schema, *texts):
        (edited / "schema.yaml").write_text(schema)
        found = api.load(edited).predict([{"text": text, "time": "2026-03-01T09:00"} for text in texts])
        return [([one.get("value", one["text"]) for one in row["entities"]], row["missing"]) for row in found]

    assert answers(SCHEMA, "paint yesterday red", "paint today", "wash red today") == [
        (["2026-02-28", "red"], []),
        (["2026-03-01"], ["colour"]),
        (["2026-03-01"], []),
    ]
    ordered = "intents: {paint: {required: day, only_after: {day: colour}}}"
    assert answers(ordered, "paint red today", "paint today red") == [(["red", "today"], []), (["red"], ["day"])]
    with pytest.raises(UserError, match="Did you mean colour"):
        answers("intents: {paint: {allowed: [color]}}", "paint")


def test_the_rows_of_a_file_have_their_own_times(tmp_path, model):
    edited = shutil.copytree(model, tmp_path / "model")
    (edited / "schema.yaml").write_text(SCHEMA)
    (file := tmp_path / "old.csv").write_text(
        "text,Created at\nwash yesterday,2020-01-01 08:00\nwash today,2021-06-05\n"
    )

    def days(*settings):
        return [row["entities"][0]["value"] for row in api.load(edited).predict_file(file, settings)]

    assert days() == ["2019-12-31", "2021-06-05"]
    assert days("data.time=2024-03-01T12:00") == ["2024-02-29", "2024-03-01"]
    for first, second in (
        ("2021/4/3 8:00", "2021年5月13日"),
        ("03.04.2021", "13.05.2021"),
        ("4/3/21 8:00 PM", "5/13/21"),
    ):
        file.write_text(f"text,time\nwash today,{first}\nwash today,{second}\n")
        assert days() == ["2021-04-03", "2021-05-13"]
    for unclear in ("03/04/2021", "14:30"):
        file.write_text(f"text,time\nwash today,{unclear}\n")
        with pytest.raises(UserError, match="line 2: its time is not clearly"):
            days()


def augmented(tmp_path, rows, dev=(), **settings):
    examples = read_task(
        str(write_rows(tmp_path / "a.jsonl", [*rows, *dev])), FileSettings(task="intent_slots")
    ).examples
    copies = generated(examples[: len(rows)], examples[len(rows) :], FinetuneSettings(augment=settings))
    assert all(copy.generated for copy in copies)
    return list(map(content, copies))


def test_typos_by_sound_keep_the_spans(tmp_path):
    assert "定单" in {mistyped_by_sound("订单", 0.5, random.Random(seed)) for seed in range(200)}
    rows = [{"text": "查A1[北京](city)的订单", "intent": "query"}] * 20
    copies = augmented(tmp_path, rows, share=1, typos=0, homophones=0.5)
    assert len({text for text, _, _ in copies}) > 10
    assert all((text[1:3], label, slots) == ("A1", "query", [("city", text[3:5])]) for text, label, slots in copies)


def test_swapped_values_keep_their_type_and_never_repeat_a_dev_text(tmp_path):
    marked = ["to [New York](city) [today](day)", "[Rome](city)", "[soon](day)"]
    rows = [{"text": text, "intent": "fly"} for text in marked] + [{"text": "[Mars](city)", "intent": "dream"}]
    copies = augmented(tmp_path, rows, [{"text": "To Rome today!", "intent": "fly"}], slot_values=10)
    long = {(text, *(value for _, value in slots)) for text, _, slots in copies if len(slots) == 2}
    assert long == {
        (f"to {city} {day}", city, day) for city, day in (("New York", "today"), ("New York", "soon"), ("Rome", "soon"))
    }


def test_a_paraphrase_gets_the_labels_of_its_training_text_or_is_left_out(tmp_path):
    (file := tmp_path / "more.csv").write_text(
        "Text;Paraphrase\nFly to Rome.;rome is my goal\nfly to Rome;fly to Romeo\nfly to Rome;Rome or Rome\n"
        "fly to Rome;stay here\nfly to Rome;Rome please\nRome please;a ticket to Rome\n"
    )
    rows = [{"text": "fly to [Rome](city)", "intent": "fly"}, {"text": "stay here", "intent": "stay"}]
    dev = [{"text": "[Rome](city) please", "intent": "fly"}]
    assert augmented(tmp_path, rows, dev, paraphrases=file) == [("rome is my goal", "fly", [("city", "rome")])]


def test_generated_rows_are_counted_and_a_schema_is_saved(tmp_path, cli, encoder, rows):
    (tmp_path / "rules.yaml").write_text(SCHEMA + "# kept\n")
    settings = f"data.task=intent_slots train.epochs=1 augment.slot_values=1 data.schema={tmp_path / 'rules.yaml'}"
    output = tune(cli, encoder, rows, tmp_path / "model", settings)
    assert "generated_slot_values" in output and "The schema forbids a slot" in output
    assert "Generated training examples" in (tmp_path / "model/README.md").read_text()
    assert (tmp_path / "model/schema.yaml").read_text() == SCHEMA + "# kept\n"


@pytest.mark.hub
def test_a_local_model_writes_paraphrases_that_are_marked_and_can_be_trained_on(tmp_path, cli):
    texts = ["How do I reset my password?", "My card has not arrived yet.", "What is the fee for a transfer?"]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    out, name = tmp_path / "more.csv", "google/flan-t5-small"
    assert cli("paraphrase", tmp_path / "a.txt", "--model", name, "--count=4", "--out", out)[0] == 0
    copies = augmented(tmp_path, [{"text": text, "intent": text[:2]} for text in texts], paraphrases=out)
    assert out.read_text().count(name) >= len(copies) > 2 and not {text for text, _, _ in copies} & {*texts}
