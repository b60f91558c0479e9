"""Task files as people save them, windows, and scores."""

import json

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from task_support import read
from transformers import BertConfig, BertTokenizer

from bertforge.common.errors import UserError
from bertforge.data.tokenizer.cleaning import Cleaning
from bertforge.data.tokenizer.load import load_tokenizer, record_cleaning
from bertforge.tasks.augment.perturb import Perturber
from bertforge.tasks.calibration import _fit_platt
from bertforge.tasks.examples import Answer, Example, TaskFile, tagged
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.finetune.job import Job, _split
from bertforge.tasks.kinds import get_kind
from bertforge.tasks.models.finding import find_spec
from bertforge.tasks.models.spec import Spec
from bertforge.tasks.scores import score
from bertforge.tasks.settings import AugmentSettings, FileSettings, FinetuneSettings
from bertforge.tasks.windows import Output, Windows

CLEAN = [("Fine, really", "good"), ('Said "no"', "bad"), ("So so", "good"), ("Never", "bad")]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.csv", 'text,label\n"Fine, really",good\n"Said ""no""",bad\nSo so,good\nNever,bad', {}),
        (
            "a.CSV",
            '\ufeffReviews, May;;\r\n\r\nID;Label ;TEXT\r\n1;good;Fine, really\r\n;;\r\n2; bad;"Said ""no"""\r\n'
            "3;Good;So so\r\n4;bad;Never\r\n",
            {},
        ),
        ("a.tsv", 'sentence\tmood\nFine, really\tgood\nSaid "no"\tbad\n\nSo so\tgood\nNever\tbad\n', {}),
        ("a.txt", 'good\tFine, really\nbad\tSaid "no"\ngood\tSo so\nbad\tNever\n', {}),
        (
            "a.tsv",
            'x\tgood\tFine, really\ny\tbad\tSaid "no"\nz\tgood\tSo so\nw\tbad\tNever\n',
            {"text": "3", "label": "2"},
        ),
        (
            "a.csv",
            'u|v|w\nFine, really|good|1\nSaid "no"|bad|1\nSo so|good|1\nNever|bad|1\n',
            {"text": "U", "label": "v"},
        ),
        ("a.jsonl", "\n\n".join(json.dumps({"review": text, "class": label}) for text, label in CLEAN), {}),
        ("a.json", json.dumps({"rows": [{"text": text, "label": label} for text, label in CLEAN]}, indent=1), {}),
    ],
)
def test_the_same_rows_in_every_format(tmp_path, name, content, settings):
    file = read(tmp_path, name, content, **settings)
    assert file.kind == "classification" and [(one.text, one.label) for one in file.examples] == CLEAN


def test_parquet_and_data_sets_keep_the_names_of_their_labels(tmp_path):
    table = datasets.Dataset.from_list([{"sentence": text, "label": label} for text, label in CLEAN])
    table.cast_column("label", datasets.ClassLabel(names=["good", "bad"])).to_parquet(tmp_path / "validation.parquet")
    for name in (str(tmp_path / "validation.parquet"), f"hf:{tmp_path}"):
        assert [(one.text, one.label) for one in read_task(name, FileSettings(), split="validation").examples] == CLEAN
        assert read_task(name, FileSettings(), split="validation").classes == ["good", "bad"]


def test_data_that_looks_like_a_header_or_like_a_table(tmp_path):
    examples = read(tmp_path, "a.csv", "why so,question\nfine,remark\nhow,question\nwell,remark\n").examples
    assert [one.label for one in examples] == ["question", "remark"] * 2
    (tmp_path / "b.csv").write_text("text\nHello, message\nQuestion?\n")
    assert read_task(str(tmp_path / "b.csv"), FileSettings(), False).examples == [
        Example("Hello, message"),
        Example("Question?"),
    ]
    assert (
        read(tmp_path, "pos.txt", "A\tDET\ncat\tNOUN\nsat\tVERB\n\n" * 3).examples
        == [tagged(["A", "cat", "sat"], ["DET", "NOUN", "VERB"])] * 3
    )


def test_unbalanced_quotes_and_decimal_commas(tmp_path):
    file = read(tmp_path, "a.tsv", 'sentence1\tsentence2\tscore\n"a\tb\t1,5\nc\td"\t2\n"e\tf"\t0.25\n')
    assert file.kind == "regression"
    assert file.examples == [Example('"a', "b", 1.5), Example("c", 'd"', 2), Example('"e', 'f"', 0.25)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "-DOCSTART- -X- O\n\n# id = 1\nNew NNP B-LOC\nYork NNP I-LOC\n# SYM O\n\n\n北 X B-LOC\n京 X I-LOC"),
        ("a.annotated", "New\tB-LOC\r\nYork\tE-LOC\r\n#\tO\r\n\t\r\n北\tB-LOC\r\n京\tE-LOC\r\n"),
        ("b.conll", "New b-LOC\nYork I-LOC\n# o\n\n北 B-LOC\n京 I-LOC"),
        ("b.tsv", "text\ttags\nNew York #\tB-LOC I-LOC O\n北 京\tB-LOC I-LOC\n"),
        ("a.tsv", "id\tword\ttag\n1\tNew\tB-LOC\n2\tYork\tI-LOC\n3\t#\tO\n\n1\t北\tB-LOC\n2\t京\tI-LOC\n"),
    ],
)
def test_conll(tmp_path, name, content):
    examples = read(tmp_path, name, content).examples
    assert examples == [tagged(["New", "York", "#"], ["B-LOC", "I-LOC", "O"]), tagged("北京", ["B-LOC", "I-LOC"])]
    assert [one.text for one in examples] == ["New York #", "北京"]


def test_conll_with_characters_spaces_and_numbers_as_words(tmp_path):
    spelt = "".join(f"{character}\tO\n" for character in "在2008年\u3000买a b")
    assert read(tmp_path, "a.conll", spelt).examples[0].text == "在2008年 买a b"
    assert [one.text for one in read(tmp_path, "b.conll", "1 CD O\n\nHi UH O\n").examples] == ["1", "Hi"]
    assert read(tmp_path, "c.conll", "in O\nRome PLACE\nnow O\n").examples[0].tags == ("O", "PLACE", "O")


def test_an_answer_without_an_offset_is_taken_as_a_whole_word(tmp_path):
    (example,) = read(tmp_path, "a.csv", "question,context,answer\nhow many,The money went to one man,one\n").examples
    assert example.answers == (Answer("one", 18),)


def test_squad_with_misplaced_and_missing_answers(tmp_path, capsys):
    answers = [[{"text": "ab", "answer_start": 7}], [], [{"text": "zz", "answer_start": 0}]]
    qas = [{"id": str(n), "question": "q", "answers": given} for n, given in enumerate(answers)]
    file = read(tmp_path, "a.json", json.dumps({"data": [{"paragraphs": [{"context": "ab cd ab", "qas": qas}]}]}))
    assert [one.answers for one in file.examples] == [(Answer("ab", 6),), (), (Answer("zz", None),)]
    assert file.kind == "qa" and "1 answers are not at" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,x\nb,\n", "label is missing in 1 row: line 3"),
        ("a.csv", "text,label\na,x\nb, c,y\n", "line 3: 3 fields"),
        ("a.csv", "text,score\na,1.5\nb,high\nc,2\n", "line 3: 'high' is not a number"),
        ("a.csv", "text;score\na;1,250\n", "decimal comma or a thousands"),
        ("a.csv", "text,stars\na,1\nb,2\nc,5\n", "classes or regression targets"),
        ("a.csv", "text,u,v\na,b,c\n", "cannot tell the label.*data.label=NAME"),
        ("a.csv", "u,v\na,b\n", "cannot tell the text.*data.text=NUMBER"),
        ("a.csv", "text,label,label\na,b,c\n", "two columns called label"),
        ("a.csv", "text,label\n好,x\n".encode("gbk"), "data.encoding"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "ticket_id,text\n1,a\n", "cannot tell the label"),
        ("a.csv", "tokens,tags\n['a'],['O' ... 'O']\n", "cut short"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": [0, 3]}', "are numbers"),
        ("a.csv", "id,text,score\n1,a,0.5\nTotal,,0.5\n", "line 3: a row of totals"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"txt": "b", "label": "y"}', "line 2: it has no text"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"text"', "line 2: not valid JSON"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "2 words and 1 tags"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", "[1, 2]", "neither objects"),
        ("a.conll", "a O\nb\n", "line 2: a word without a tag"),
        ("a.conll", "a O\n\nb B-X\nc 0\n", "line 3: the tag 0 is neither"),
        ("a.csv", "question,answer,intent\na,b,c\n", "cannot tell the label"),
        ("a.csv", "text,label\na,1\nb,0\nc,1\nTotal,2\n", "line 5: a row of totals"),
        ("a.parquet", "cut", "not a whole Parquet"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_cannot_be_used_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


@given(first=st.integers(0, 90), second=st.none() | st.integers(0, 90), window=st.integers(16, 40))
def test_windows_hold_every_token_in_the_tokenizers_own_layout(tokenizer, first, second, window):
    letters = [chr(ord("a") + n % 26) for n in range(90)]
    example = Example(" ".join(letters[:first]), None if second is None else " ".join(letters[:second]))
    windows = Windows(tokenizer, Spec(kind="classification", window=window, overlap=0.25)).encode(example).windows
    assert all(len(one.ids) <= window for one in windows)
    assert {token for one in windows for token in one.tokens} == {*range(first if second is None else second)}
    assert {*tokenizer(example.text).input_ids} <= {token for one in windows for token in one.ids}
    reference = tokenizer([example.text], None if second is None else [example.pair])
    if len(reference.input_ids[0]) <= window:
        assert [(one.ids, one.segments) for one in windows] == [(reference.input_ids[0], reference.token_type_ids[0])]


def test_spans_point_into_the_text_as_it_was_before_cleaning(tokenizer_dir):
    tokenizer: BertTokenizer = load_tokenizer(str(tokenizer_dir))
    record_cleaning(tokenizer, Cleaning(unicode="NFKC"))
    encoded = Windows(tokenizer, Spec(kind="tagging", window=32, overlap=0)).encode(Example("ﬁﬁ … the [SEP]"))
    assert (5, 8) in encoded.offsets and encoded.windows[0].ids.count(tokenizer.sep_token_id) == 1


def test_scores_against_values_worked_out_by_hand():
    questions = [("The Eiffel Tower", "eiffel tower!"), ("in Paris, France", "Paris"), ("量子退火。", "退火算法")]
    examples = [Example("q", "c", answers=(Answer(truth, 0),)) for truth, _ in questions]
    found = score("qa", examples, [{"answer": predicted, "confidence": 0.5} for _, predicted in questions]).scores
    assert (found["exact_match"], found["f1"]) == pytest.approx((1 / 3, (1 + 0.5 + 0.5) / 3))
    titled = Example("哪个游戏", "c", answers=(Answer("《DOOM》", 0),))
    assert score("qa", [titled], [{"answer": "DOOM", "confidence": 0.5}]).scores["exact_match"] == 1
    predicted = [
        {"entities": [{"label": "X", "start": 0, "end": 1}, {"label": "Y", "start": 6, "end": 7}], "confidence": 0.5}
    ]
    found = score("tagging", [tagged("abcd", ["B-X", "I-X", "O", "B-Y"])], predicted).scores
    assert (found["f1"], found["accuracy"]) == (0.5, 0.75)


def test_calibration_finds_a_known_slope_and_keeps_low_confidences_low_when_errors_are_few():
    rng = np.random.default_rng(0)
    odds = rng.normal(2, 3, size=20_000)
    distances = rng.normal(size=20_000)
    right = rng.random(20_000) < expit(0.5 * odds - 1 - 0.7 * distances)
    assert _fit_platt(expit(odds), right, distances) == pytest.approx((0.5, -1, -0.7), abs=0.1)
    confidences = np.linspace(0.9, 0.999, 50)
    for right in ([True] * 50, [True] * 49 + [False]):
        slope, shift, _ = _fit_platt(confidences, right, [0] * 50)
        assert expit(slope * logit(0.01) + shift) < 0.5 < 0.85 < expit(slope * logit(0.99) + shift)


def test_a_files_labels_are_matched_to_the_models():
    spec = Spec(kind="classification", labels=["NEGATIVE", "POSITIVE"], numbered=True, window=16, overlap=0)
    for labels in (["1", "0"], ["positive", "Negative"]):
        found = get_kind("classification").match_labels([Example("a", label=label) for label in labels], spec)
        assert [one.label for one in found] == ["POSITIVE", "NEGATIVE"]
    with pytest.raises(UserError, match="Rename them"):
        get_kind("classification").match_labels([Example("a", label="2")], spec)
    with pytest.raises(UserError, match="Rename them"):  # the order of sorted labels has no meaning
        get_kind("classification").match_labels([Example("a", label="0")], spec.model_copy(update={"numbered": False}))


def test_augmentation_keeps_the_labels_valid(tmp_path):
    (tmp_path / "same.csv").write_text('\ufeffcard; "bank\xa0pass"\r\n\r\n电脑，计算机\r\n')
    synonyms = Perturber(AugmentSettings(typos=0, synonyms=tmp_path / "same.csv"), seed=0)
    found = {synonyms.perturbed(Example("Card cards 用电脑吗")).text for _ in range(40)}
    assert found == {
        f"{card} cards 用{computer}吗" for card in ("Card", "bank pass") for computer in ("电脑", "计算机")
    }
    entity = tagged(["card", "card"], ["B-X", "O"])
    assert {synonyms.perturbed(entity).text for _ in range(20)} == {"card card", "card bank pass"}
    question = Example("which colour", "rather yellow", answers=(Answer("yellow", 7),))
    mistyped = Perturber(AugmentSettings(typos=1), seed=0).perturbed(question)
    assert mistyped.text != question.text and (mistyped.pair, mistyped.answers) == (question.pair, question.answers)


def test_a_label_column_that_is_given_by_number_is_never_overruled(tmp_path):
    file = read(tmp_path, "a.csv", "good,1\ngood,2\nbad,3\nbad,4\n", label="2")
    assert [(one.text, one.label) for one in file.examples] == [
        ("good", "1"),
        ("good", "2"),
        ("bad", "3"),
        ("bad", "4"),
    ]


def test_many_dull_windows_do_not_outvote_a_telling_one():
    spec = Spec(kind="classification", labels=["a", "b"], shares=[0.6, 0.4], window=16, overlap=0)
    windows = [np.log([0.6, 0.4])] * 30 + [np.log([0.01, 0.99])]
    assert get_kind("classification").decode(Example(""), Output(None, windows), spec)["label"] == "b"


def test_the_dev_split_keeps_the_questions_on_one_context_together():
    examples = [Example(f"question {n}", f"context {n % 10}", answers=()) for n in range(100)]
    train, dev = _split(Job("", TaskFile("qa", examples), None, None, FinetuneSettings()))
    assert len(dev) == 10 and {one.pair for one in train}.isdisjoint(one.pair for one in dev)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label,paragraphs\nFine,good,1\nNever,bad,2\n"),
        ("a.json", '{"version":1,"data":[{"text":"Fine","label":"good"},\n{"text":"Never","label":"bad"}\n]}'),
    ],
)
def test_layouts_that_resemble_another(tmp_path, name, content):
    assert [(one.text, one.label) for one in read(tmp_path, name, content).examples] == [("Fine", "good"), CLEAN[3]]


def test_a_null_row_does_not_vanish(tmp_path):
    with pytest.raises(UserError, match="line 2: null"):
        read(tmp_path, "a.jsonl", '{"text": "Fine", "label": "good"}\nnull\n{"text": "Never", "label": "bad"}\n')


def test_a_multi_label_model_with_one_label_is_no_regression(tmp_path):
    config = BertConfig(num_labels=1, problem_type="multi_label_classification")
    config.architectures = ["BertForSequenceClassification"]
    config.save_pretrained(tmp_path)
    assert find_spec(str(tmp_path)).kind == "multilabel"
