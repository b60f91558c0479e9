"""What the two kinds of tokenizer keep, how one is chosen, and how lost text is counted."""

import json
import random
import unicodedata
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import prepare, rows_of, small, stored, train, write_json_lines
from task_support import QUICK, task_rows, write_rows
from tokenizers import AddedToken
from transformers import AutoTokenizer, BertTokenizer, RobertaTokenizer, XLMRobertaTokenizer

from bertforge import api
from bertforge.data.settings import Source, TokenizerOptions
from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.tokenizer import train as training
from bertforge.data.tokenizer.added_tokens import with_added_tokens
from bertforge.data.tokenizer.load import describe, document_backend, load_tokenizer
from bertforge.data.tokenizer.text_encoder import TextEncoder
from bertforge.tasks.examples import Example
from bertforge.tasks.models.spec import Spec
from bertforge.tasks.windows import Windows


def runs_of(words, count, length=None):
    rng = random.Random(0)
    return ["".join(rng.choices(words, k=length or rng.randint(30, 60))) for _ in range(count)]


THAI = runs_of(["แมว", "กิน", "ปลา", "ที่", "บ้าน", "วันนี้", "น้ำ", "โรงเรียน"], 60)
DNA = runs_of("ACGT", 60, 300)
CHINESE = runs_of([*"文字量子1，）a. ", "文字"], 60)
PERSIAN = [f"من می\u200cخواهم کتاب\u200cها را بخوانم {number}" for number in range(30)]
CODE = [f"def add{number}(x):\n    if x:\n\treturn x + {number}\n\n    return  None" for number in range(30)]
AWKWARD = st.lists(
    st.sampled_from(
        [*" \n\t\r\x1c\x85\xa0\u200b\u200c\u0301\0[]#.'aesΣİé文字1，）Aแ้", "  ", "[MASK]", "zorblat", "量子", "x" * 101]
    )
    | st.characters(codec="utf-8")
).map("".join)


def trained(folder, texts, **options):
    result = training.train_tokenizer(
        Source((write_json_lines(folder / "train.jsonl", texts),)),
        folder / "tokenizer",
        TokenizerOptions(600, **options),
    )
    return result, AutoTokenizer.from_pretrained(folder / "tokenizer")


def round_trip(tokenizer, text):
    return tokenizer.decode(tokenizer(text)["input_ids"], skip_special_tokens=True)


@pytest.fixture(scope="module")
def bpe(tmp_path_factory, documents):
    return trained(tmp_path_factory.mktemp("bpe"), documents + THAI + CODE, kind="bpe")[1]


@pytest.mark.parametrize(("texts", "reason"), [(THAI, "would lose"), (DNA, "would lose 100.0%"), (CODE, "indented")])
def test_text_that_wordpiece_would_damage_gets_bpe_and_is_kept_whole(tmp_path, texts, reason):
    result, tokenizer = trained(tmp_path, texts)
    assert result.kind == "bpe" and reason in result.reason
    corpus = prepare(tmp_path, texts, tokenizer, held_out_fraction=0)
    assert [tokenizer.decode(ids) for ids in stored(corpus, "train")] == texts and corpus.manifest.lost_text.lost == 0
    assert corpus.manifest.characters == sum(map(len, texts)) > 2 * corpus.manifest.tokens


def test_the_command_says_what_it_chose_and_refuses_a_wordpiece_that_loses_much(tmp_path, cli, text_file):
    assert "Chose WordPiece, because it loses at most" in cli("tokenizer", text_file, "--out", tmp_path / "en")[1]
    command = "tokenizer", write_json_lines(tmp_path / "dna.jsonl", DNA), "--out", tmp_path / "dna", "--kind=wordpiece"
    status, output = cli(*command)
    assert status == 1 and "loses 100.0% of the characters (18,000)" in output and "--kind bpe" in output
    assert not (tmp_path / "dna").exists() and cli(*command, "--max-lost=1")[0] == 0


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
def test_lower_casing_strips_no_marks_unless_asked(tmp_path, kind):
    texts = [f"नमस्ते Má mà mã 한국어 {number}" for number in range(9)]
    assert round_trip(trained(tmp_path, texts, kind=kind, lowercase=True)[1], texts[0]) == texts[0].lower()
    (tmp_path / "stripped").mkdir()
    result, stripped = trained(tmp_path / "stripped", texts, kind=kind, strip_accents=True)
    assert round_trip(stripped, "Má mà mã") == "Ma ma ma" and result.lost.lost == 0


@pytest.mark.parametrize("kind", ["auto", "wordpiece", "bpe"])
def test_zero_width_non_joiners_are_kept(tmp_path, kind):
    assert round_trip(trained(tmp_path, PERSIAN, kind=kind)[1], PERSIAN[0]) == PERSIAN[0]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_composed_and_decomposed_accents_give_the_same_wordpiece_tokens(tmp_path, form):
    _, tokenizer = trained(tmp_path, [unicodedata.normalize(form, f"Un café {number}") for number in range(9)])
    assert tokenizer.tokenize("Un cafe\u0301") == tokenizer.tokenize("Un café") == ["Un", "café"]
    assert BertTokenizer.from_pretrained(tmp_path / "tokenizer").tokenize("Un café") == ["Un", "café"]


@given(AWKWARD)
def test_bpe_gives_back_any_text(bpe, text):
    ids = np.frombuffer(encoder_of(bpe).ids(text), np.uint16).tolist()
    assert bpe.decode(ids) == text and set(ids).isdisjoint(bpe.all_special_ids)


def test_the_same_text_gives_the_same_bpe_in_any_order(tmp_path, documents, bpe):
    assert describe(trained(tmp_path, (documents + THAI + CODE)[::-1], kind="bpe")[1]) == describe(bpe)


def test_the_trainer_gets_a_bounded_amount_of_distinct_words(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "DISTINCT_BYTES", 500)
    assert trained(tmp_path, DNA)[0].size < 400
    assert len(training._affordable(["same words"] * 1_000)) == 1_000


@cache
def encoder_of(tokenizer):
    return TextEncoder(document_backend(tokenizer).to_str(), tokenizer.unk_token_id)


@pytest.fixture(scope="module")
def designs(tmp_path_factory, documents, tokenizer, bpe):
    foreign = {"bert": BertTokenizer(), "roberta": RobertaTokenizer(), "unigram": XLMRobertaTokenizer()}
    plain = {
        name: one.train_new_from_iterator(documents[:60], 400, show_progress=False) for name, one in foreign.items()
    }
    uncased = trained(tmp_path_factory.mktemp("uncased"), CHINESE + documents[:60], kind="bpe", lowercase=True)[1]
    plain |= {"wordpiece": tokenizer, "bpe": bpe, "uncased bpe": uncased}
    extended = {
        f"{name} with {word}": with_added_tokens(plain[name], [word])[0]
        for name in ("wordpiece", "bpe")
        for word in ("zorblat", "量子", "a zorblat")
    }
    return plain | extended


@given(AWKWARD | st.sampled_from(CHINESE))
@example("".join(f" {character}a" for character in map(chr, range(0, 0xD800, 7))))
def test_cached_words_give_the_tokenizers_own_ids_and_the_same_loss(designs, text):
    for name, design in designs.items():
        encoder = encoder_of(design)
        ids, lost = encoder.ids(text), encoder.lost_text([text])
        assert ids == encoder.ids_and_offsets(text)[0], name
        assert encoder.lost_text([text]).lost == lost.lost <= lost.characters, name


def test_loss_is_counted_in_characters(tmp_path, cli, documents, designs):
    lossy = "the ऋऋ " + "ab" * 150 + " co\xadoperate ऋऋ"
    lost = encoder_of(designs["wordpiece"]).measure([lossy])
    assert (lost.characters, lost.lost, lost.examples) == (317, 305, {"ab" * 15: 300, "ऋऋ": 4, "\xad": 1})
    assert encoder_of(designs["bert"]).measure(["the\u200cthe"]).lost == 1

    designs["wordpiece"].save_pretrained(tmp_path / "tokenizer")
    text = write_json_lines(tmp_path / "a.jsonl", [*documents[:5], lossy])
    command = "prepare", text, "--tokenizer", tmp_path / "tokenizer", "--out", tmp_path / "out", "--workers=1"
    status, output = cli(*command)
    assert status == 1 and "(305), such as 'abab" in output and "bertforge tokenizer" in output
    assert not (tmp_path / "out").exists() and "(305), such as 'abab" in cli(*command, "--max-lost=1")[1]
    facts = json.loads(cli("inspect", tmp_path / "out", "--json")[1])
    characters = len(lossy) + sum(map(len, documents[:5]))
    assert facts["lost_characters"] == 305 and facts["characters_per_token"] == characters / facts["tokens"]


def test_finetune_stops_on_text_that_the_tokenizer_loses(tmp_path, cli, reference):
    rows = write_rows(tmp_path / "a.jsonl", [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(THAI[:20])])
    command = "finetune", reference, "--train", rows, "--out", tmp_path / "out", *QUICK.split(), "train.epochs=1"
    status, output = cli(*command)
    assert status == 1 and "loses 100.0% of the characters" in output and not (tmp_path / "out").exists()
    status, output = cli(*command, "data.max_lost=1")
    assert status == 0 and "loses 100.0% of the characters" in output


@pytest.mark.parametrize("name", ["wordpiece", "bpe", "roberta", "unigram"])
def test_a_marker_is_one_token_and_the_tokens_with_a_role_stay_text(tmp_path, designs, name):
    designs[name].save_pretrained(tmp_path / "source")
    source = load_tokenizer(str(tmp_path / "source"))
    source.add_special_tokens({"extra_special_tokens": [AddedToken("[E1]", special=True, normalized=False)]})
    marker, roles = source.convert_tokens_to_ids("[E1]"), {source.mask_token_id, source.sep_token_id}
    text = f"the [E1] list {source.mask_token} of{source.sep_token} it"
    (ids,) = stored(prepare(tmp_path, [text], source, held_out_fraction=0, max_lost=1), "train")
    assert ids.count(marker) == 1 and roles.isdisjoint(ids)
    for whole in (True, False):  # a model from version 0.1.0 goes on reading as it was trained
        spec = Spec(kind="classification", window=99, overlap=0, **{"whole_markers": True} if whole else {})
        (window,) = Windows(source, spec).encode(Example(text)).windows
        assert (tuple(window.ids[1:-1]) == ids) == (marker in window.ids) == whole


@pytest.mark.parametrize("masking", ["word", "span"])
@pytest.mark.parametrize("texts", [THAI, DNA], ids=["thai", "dna"])
def test_text_without_spaces_is_masked_at_the_mask_rate(tmp_path, bpe, texts, masking):
    batch = rows_of(prepare(tmp_path, texts, bpe, held_out_fraction=0), 64, masking=masking).batch(range(20), 0.15)
    assert 0.12 < (batch.labels != NO_LABEL).sum() / batch.lengths.sum() < 0.16


def test_a_bpe_model_is_pretrained_on_pairs_exported_and_fine_tuned(tmp_path, documents, bpe):
    extended, _ = with_added_tokens(bpe, ["zorblat"])
    corpus = prepare(tmp_path, documents, extended, sentences=True)
    train(small(corpus, tmp_path / "run", "model.arch=bert data.masking=span data.pair_task=sop train.steps=4"))
    exported = AutoTokenizer.from_pretrained(tmp_path / "run/export")
    assert exported.tokenize("the [MASK] zorblat")[-2:] == [" [MASK]", " zorblat"]
    assert exported("a", "b")["token_type_ids"] == [0, 0, 0, 1, 1] and round_trip(exported, CODE[0]) == CODE[0]
    rows = write_rows(tmp_path / "tags.jsonl", task_rows("tagging", 300))
    assert api.finetune(tmp_path / "run", rows, tmp_path / "tagger", QUICK.split())["f1"] > 0.9
