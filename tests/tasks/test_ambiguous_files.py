"""Task files that can be misread without any error: labels, quotation marks, comments and lists."""

import csv
import io
import json

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from task_support import read

from bertforge.common.errors import UserError
from bertforge.data.readers.arrow import evaluation_split
from bertforge.tasks.examples import Answer, Example, tagged
from bertforge.tasks.files.columns import Expected
from bertforge.tasks.files.lists import parse_list
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.settings import FileSettings

NO_CLUE_IN_TWO_LINES = (("tsv", "text"), ("csv", "text score"))


def as_csv(rows):
    csv.writer(content := io.StringIO()).writerows(rows)
    return content.getvalue()


def with_labels(tmp_path, labels, column="label", **settings):
    rows = [(f"text number {n}", label) for n, label in enumerate(labels * 3)]
    return read(tmp_path, "a.csv", as_csv([("text", column), *rows]), **settings)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["joy", "joy,fear", ""], [("joy",), ("fear", "joy"), ()]),
        (["joy", "Joy; fear", "fear"], [("joy",), ("fear", "joy"), ("fear",)]),
        (["喜", "喜、怒", "怒|哀"], [("喜",), ("喜", "怒"), ("哀", "怒")]),
        (["3", "4,27", "0,15,3"], [("3",), ("27", "4"), ("0", "15", "3")]),
        (["['a']", "['a', 'b c']", "[]"], [("a",), ("a", "b c"), ()]),
        (["[3]", "[ 4 27]"], [("3",), ("27", "4")]),
        (["[joy]", "[joy, fear]", "{joy,fear}"], [("joy",), ("fear", "joy"), ("fear", "joy")]),
        (["[false, true]", "[true, true]"], [("1",), ("0", "1")]),
        (["[0, 1]", "[1, 1]"], [("1",), ("0", "1")]),
    ],
)
def test_several_labels_in_a_cell(tmp_path, labels, expected):
    file = with_labels(tmp_path, labels)
    assert file.kind == "multilabel" and [one.labels for one in file.examples] == expected * 3


def test_a_column_for_each_label_and_a_table_without_a_header(tmp_path):
    file = read(tmp_path, "a.csv", "id,text,rude,spam\n1,a,1,0\n2,b,1,1\n3,c,0,0\n")
    assert [one.labels for one in file.examples] == [("rude",), ("rude", "spam"), ()]
    assert read(tmp_path, "b.csv", "text,price,quality\na,1,0\n", task="multilabel").examples[0].labels == ("price",)
    with pytest.raises(UserError, match=r"cannot tell the label.*data.task=multilabel"):
        read(tmp_path, "c.csv", "text,mood,verified,is_reply\na,x,1,0\nb,y,0,1\n")
    for content in ("text,rude,spam\na,1,0\nb,0,#N/A\n", "text,labels\na,['x']\nb,NaN\n"):
        with pytest.raises(UserError, match="missing in 1 row: line 3"):
            read(tmp_path, "d.csv", content)
    mixed = read(tmp_path, "a.jsonl", '{"text": "a", "labels": [1, 2]}\n{"text": "b", "labels": 3}')
    assert [one.labels for one in mixed.examples] == [("1", "2"), ("3",)]
    lines = "".join(f"Some text {n}\t{labels}\tid{n}\n" for n, labels in enumerate(["3", "4,27", "0,15,3"] * 8))
    assert read(tmp_path, "a.tsv", lines).examples[1] == Example("Some text 1", labels=("27", "4"))
    assert read(tmp_path, "b.tsv", lines.replace("\t", ";")).examples[1] == Example("Some text 1", labels=("27", "4"))


@pytest.mark.parametrize(
    ("labels", "choice", "as_that_kind"),
    [
        (["3", "4,27", "0,15"], "multilabel or data.task=regression", ("regression", [3, 4.27, 0.15])),
        (["1.1", "1.2", "1.10", "2.1"], "classification or data.task=regression", ("classification", None)),
        (["1.1", "1.2", "2.1"], "classification or data.task=regression", ("regression", [1.1, 1.2, 2.1])),
        (["1.1", "1.2", "1.2.1"], "classification or data.task=regression", ("classification", None)),
        (["1", "1.1", "1.2", "2"], "classification or data.task=regression", ("classification", None)),
        (["1001", "1001,1002"], "multilabel or data.task=regression", ("classification", None)),
        (["是，经常", "是，偶尔", "否"], "multilabel or data.task=classification", ("classification", None)),
        (["Yes", "Yes, mostly", "No"], "multilabel or data.task=classification", ("classification", None)),
        (["card|lost", "card|new"], "multilabel or data.task=classification", ("classification", None)),
    ],
)
def test_ambiguous_labels_are_asked_about(tmp_path, labels, choice, as_that_kind):
    with pytest.raises(UserError, match=choice):
        with_labels(tmp_path, labels)
    kind, values = as_that_kind
    assert [one.label for one in with_labels(tmp_path, labels, task=kind).examples] == (values or labels) * 3


@pytest.mark.parametrize(
    ("labels", "column", "kind"),
    [
        (["3", "4,27", "0,15"], "score", "regression"),
        (["3", "4,05", "-0,5"], "label", "regression"),
        (["1.5", "2.5", "3"], "label", "regression"),
        (["0.1", "0.2", "0.7"], "label", "regression"),
        (["Food, drinks", "Home, garden", "Sports"], "label", "classification"),
        (["under $1,000", "$1,000-$5,000", "over $5,000"], "label", "classification"),
        (["EMEA", "NA"], "label", "classification"),
        (["Mild", "None"], "label", "classification"),
        (["none", "some"], "label", "classification"),
    ],
)
def test_clear_labels_are_not_asked_about(tmp_path, labels, column, kind):
    assert with_labels(tmp_path, labels, column).kind == kind


@pytest.mark.parametrize("placeholder", ["NaN", "#N/A", "NULL", "nan", "NA", "None", "<NA>", "#REF!", "\\N"])
def test_a_placeholder_is_a_missing_label(tmp_path, placeholder, capsys):
    labels = ["pos", placeholder, "neg"]
    with pytest.raises(UserError, match=r"missing in 3 rows: line 3 .*, line 6 .*, line 9 "):
        with_labels(tmp_path, labels)
    assert [one.label for one in with_labels(tmp_path, labels, missing="skip").examples] == ["pos", "neg"] * 3
    assert "line 9" in capsys.readouterr().err
    assert [one.label for one in with_labels(tmp_path, labels, missing="keep").examples] == labels * 3


def test_labels_that_look_alike_are_one(tmp_path):
    labels = ["1", "１", "１.０", "a b", "a b", "A\xa0b", "ａ b\u200b"]
    assert {one.label for one in with_labels(tmp_path, labels).examples} == {"1", "a b"}


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("columns", ["text label", "label text", "id text", "id text label", "text score", "text"])
@pytest.mark.parametrize(("opens", "closes"), [(5, 38), (0, 1), (0, 49), (20, None)])
def test_a_stray_quotation_mark_swallows_no_rows(tmp_path, suffix, columns, opens, closes):
    texts = [('"' * (n == opens)) + f"a screen of size {n}" + '"' * (n == closes) for n in range(50)]
    rows = [{"id": n, "text": text, "label": "ab"[n % 2], "score": n / 7} for n, text in enumerate(texts)]
    separator, names = "," if suffix == "csv" else "\t", columns.split()
    lines = [separator.join(names), *(separator.join(str(row[name]) for name in names) for row in rows)]
    content = "\n".join([*lines[:20], "", *lines[20:]])
    has_no_clue = (suffix, columns) == ("csv", "text") or (closes == 1 and (suffix, columns) in NO_CLUE_IN_TWO_LINES)
    if has_no_clue and closes:
        with pytest.raises(UserError, match=f"line {opens + 2}: a quotation mark opens a cell"):
            read(tmp_path, f"a.{suffix}", content, labelled=False)
        return
    for labelled in {False, "label" in names}:
        assert [one.text for one in read(tmp_path, f"a.{suffix}", content, labelled).examples] == texts


@pytest.mark.parametrize(("name", "header"), [("a.csv", "id,text"), ("a.tsv", "text")])
def test_two_stray_pairs_of_quotation_marks(tmp_path, name, header):
    texts = ['"' * (n in (2, 25)) + f"size {n}" + '"' * (n in (20, 48)) for n in range(50)]
    lines = [f"{n},{text}" if "id" in header else text for n, text in enumerate(texts)]
    assert [one.text for one in read(tmp_path, name, "\n".join([header, *lines]), labelled=False).examples] == texts


@pytest.mark.parametrize("text", ["Hi Bob,\nmy order is 1234", "I paid 1,500\nnever again"])
def test_the_only_quoted_cell_of_a_table_may_have_several_lines(tmp_path, text):
    rows = [("text", "score"), *((f"plain {n}", n / 7) for n in range(20)), (text, 2.5)]
    assert read(tmp_path, "a.csv", as_csv(rows)).examples[20:] == [Example(text, label=2.5)]


@given(
    st.lists(
        st.sampled_from(["Hello, Bob", "thanks", "paid 1,500", 'a 15" one', "", "call 555"]), min_size=2, max_size=4
    ),
    st.booleans(),
)
def test_a_properly_quoted_text_of_several_lines_stays_one(tmp_path_factory, lines, label_first):
    texts = [f"plain {n}" for n in range(6)] + ["Well, yes", "\n".join(["Start", *lines])]
    order = slice(None, None, -1 if label_first else 1)
    rows = [("text", "label"), *((text, n % 2) for n, text in enumerate(texts))]
    file = read(tmp_path_factory.mktemp("table"), "a.csv", as_csv(row[order] for row in rows))
    assert [one.text for one in file.examples] == texts


def test_the_columns_of_a_pair_and_those_that_a_model_remembers(tmp_path):
    def first(header, expected, **settings):
        (tmp_path / "a.csv").write_text(f"{header}\nfirst,second\n")
        return read_task(str(tmp_path / "a.csv"), FileSettings(**settings), False, expected=expected).examples[0]

    pair = Example("first", "second")
    assert first("query,passage", Expected(pairs=None)) == first("Question,Document", Expected(pairs=None)) == pair
    assert first("query,passage", Expected(pairs=None), text="query") == pair
    assert first("query,reply", Expected(pairs=True)) == first("u,v", Expected(pairs=True), text="u") == pair
    for header in ("query,text", "question,answer"):
        assert first(header, Expected(pairs=None, matches_texts=True)) == pair
    assert first("title,text", Expected(pairs=True)) == pair
    assert first("u,v", Expected({"text": "u", "pair": "v"}, True)) == pair
    assert first("query,passage", Expected(pairs=False), text="query") == Example("first")
    assert first("text,Body", Expected({"text": "body"})) == Example("second")
    assert first("text,body", Expected({"text": "body"}), text="text") == first("text,id", Expected({"text": "body"}))


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_comments_in_conll_are_no_words_and_hashtags_are(tmp_path, separator):
    comments = "# newdoc\n#sent_id=1\n# text-en = to Rome\n# just a remark\n# id 7\tdomain=en\n"
    words = "#Rome B-LOC\n# O\nnow O\n\n".replace(" ", separator)
    expected = [tagged(["#Rome", "#", "now"], ["B-LOC", "O", "O"])] * 2
    assert read(tmp_path, "a.conll", (comments + words) * 2).examples == expected
    assert read(tmp_path, "a.txt", (comments + words) * 2).examples == expected


@pytest.mark.parametrize("name", ["a.conllu", "a.conll", "a.txt"])
def test_conllu(tmp_path, name):
    rows = ["1-2 al _ _ _ _ _ _ _ _", "1 a a ADP IN _ 3 case _ _", "2 el el DET DT _ 3 det _ _"]
    rows += ["2.1 es _ _ _ _ _ _ _ _", "3 Sol sol PROPN NNP _ 0 root _ SpaceAfter=No"]
    content = "# text = al Sol\n" + "\n".join(rows).replace(" ", "\t") + "\n\n"
    assert read(tmp_path, name, content).examples == [tagged(["a", "el", "Sol"], ["ADP", "DET", "PROPN"])]
    assert read(tmp_path, name, content, label="xpos").examples[0].tags == ("IN", "DT", "NNP")
    assert read(tmp_path, name, content.replace("=No", "=No|NER=S-LOC")).examples[0].tags == ("O", "O", "B-LOC")


def test_conll_with_columns_after_the_tags_and_with_korean_characters(tmp_path):
    assert read(tmp_path, "a.conll", "1\tin\tO\t-\tx\n2\tRome\tB-LOC\t-\tx\n").examples[0].tags == ("O", "B-LOC")
    nested = "1 Bayern B-ORG B-LOC\n2 München I-ORG O\n3 Rom B-LOC O\n"
    assert read(tmp_path, "c.conll", nested).examples[0].tags == ("B-ORG", "I-ORG", "B-LOC")
    assert read(tmp_path, "c.conll", nested, label="4").examples[0].tags == ("B-LOC", "O", "O")
    assert read(tmp_path, "d.conll", "A B-NP DT\ncat I-NP NN\n").examples[0].tags == ("DT", "NN")
    assert read(tmp_path, "b.conll", "서\tB-LOC\n울\tI-LOC\n에\tO\n \tO\n가\tO\n").examples[0].text == "서울에 가"


@pytest.mark.parametrize("container", [list, np.array, json.dumps])
def test_lists_as_pandas_writes_them(tmp_path, container):
    words, tags = ["don't", '"go"', "to", "Rome", ","] * 8, ["O", "O", "O", "B-LOC", "O"] * 8
    content = pd.DataFrame({"tokens": [container(words)], "ner_tags": [container(tags)]}).to_csv()
    assert read(tmp_path, "a.csv", content).examples == [tagged(words, tags)]
    assert read(tmp_path, "a.csv", content, labelled=False).examples == [tagged(words, None)]


def test_answers_as_datasets_writes_them_to_csv(tmp_path):
    row = {"question": "who", "context": "Ann or Ann's", "answers": {"text": ["Ann's"], "answer_start": [7]}}
    datasets.Dataset.from_list([row]).to_csv(tmp_path / "a.csv")
    assert read_task(str(tmp_path / "a.csv"), FileSettings()).examples[0].answers == (Answer("Ann's", 7),)


@pytest.mark.parametrize(
    "cell", ["[" * 5_000 + "]" * 5_000, "[__import__('os')]", "['a' ... 'b']", "[" + "'" * 99_999], ids=len
)
def test_a_cell_is_never_run_or_guessed_at(cell):
    assert parse_list(cell) is None


def test_a_data_set_is_evaluated_on_its_labelled_test_or_validation_split(tmp_path):
    def split_among(**labels):
        (folder := tmp_path / "".join(f"{name[:2]}{label}" for name, label in labels.items())).mkdir()
        for name, label in labels.items():
            (folder / f"{name}.jsonl").write_text(json.dumps({"text": "a", "label": label}))
        return evaluation_split(f"hf:{folder}")

    assert split_among(train=0, validation=0, test=0) == "test"
    assert split_among(train=0, validation=0, test=-1) == split_among(train=0, validation=1) == "validation"
    with pytest.raises(UserError, match="--split"):
        split_among(train=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,labels\na,"x,y"\nb,x\n```\n', "line 4: it has neither"),
        ("anchor,positive\nfirst,second\nthird,\n", "line 3: its positive is empty"),
        ("text,rude,spam\n" + "a,1,0\n" * 20 + "b,1?,0\n", "line 22: its rude, '1.', is neither 0 nor 1"),
    ],
    ids=["fence", "no positive", "no flag"],
)
def test_a_row_that_is_no_example_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.csv", content)
