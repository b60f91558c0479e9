"""Proposing a domain vocabulary and adding it to a tokenizer."""

import random

import pytest
from support import prepare, stored, write_json_lines
from transformers import AutoTokenizer, BertTokenizer, RobertaTokenizer

from bertforge.common.errors import UserError
from bertforge.data.tokenizer.added_tokens import pieces_of_added_tokens, read_word_list, with_added_tokens
from bertforge.data.tokenizer.load import describe, load_tokenizer
from bertforge.data.tokenizer.propose import propose_words
from bertforge.data.tokenizer.words import WordRule

CHINESE = "量子退火算法是一种优化方法我们研究了它的硬件和应用使用比较"
PUBLIC = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"]


@pytest.fixture(scope="module")
def chinese(tokenizer):
    vocab = tokenizer.get_vocab()
    return BertTokenizer(vocab=vocab | {word: len(vocab) + n for n, word in enumerate(dict.fromkeys(CHINESE))})


def reloaded(tokenizer, words, folder):
    with_added_tokens(tokenizer, words)[0].save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


def test_a_chinese_added_token_stays_whole_inside_longer_text(tmp_path, chinese):
    extended = reloaded(chinese, ["量子退火", "Q量子退火"], tmp_path / "tokenizer")
    assert extended.tokenize("研究量子退火算法") == ["研", "究", "量子退火", "算", "法"]
    assert extended.tokenize("用Q量子退火的") == ["用", "Q量子退火", "的"]
    assert stored(prepare(tmp_path, ["量子退火算法"], extended, held_out_fraction=0), "train")[0][0] == len(chinese)


@pytest.mark.parametrize(
    "name",
    ["wordpiece", "bpe", *(pytest.param(n, marks=pytest.mark.hub) for n in [*PUBLIC, "FacebookAI/xlm-roberta-base"])],
)
def test_an_added_english_word_is_one_token_and_nothing_else_changes(tmp_path, tokenizer, documents, name):
    if name == "bpe":
        tokenizer = RobertaTokenizer().train_new_from_iterator(documents, 500, show_progress=False)
    elif name != "wordpiece":
        tokenizer = load_tokenizer(name)
    extended = reloaded(tokenizer, ["qubitz", "zorblat gate", "qubitz", "the"], tmp_path)
    first, plain = len(tokenizer), lambda text: tokenizer(text, add_special_tokens=False).input_ids
    assert len(extended) == first + 2 and tokenizer.get_vocab().items() <= extended.get_vocab().items()
    ids = extended("the qubitz in a zorblat gate", add_special_tokens=False).input_ids
    assert ids == [*plain("the"), first, *plain(" in a"), first + 1]
    assert extended.decode(ids) == "the qubitz in a zorblat gate"
    others = [f"qubitzes and subqubitz, a {tokenizer.mask_token} b", *documents[:30]]
    assert extended(others, others[::-1]).data == tokenizer(others, others[::-1]).data
    assert pieces_of_added_tokens(tokenizer, extended) == [plain(" qubitz"), plain(" zorblat gate")]
    assert pieces_of_added_tokens(extended, tokenizer) is None and pieces_of_added_tokens(tokenizer, tokenizer) == []
    extended.save_pretrained(tmp_path / "again")
    assert describe(load_tokenizer(str(tmp_path / "again"))) == describe(extended)
    assert WordRule(extended.backend_tokenizer, len(extended)).starts([ids[0], first])[1]


def test_compounds_are_found_and_ranked_by_what_they_save(chinese):
    rng = random.Random(0)
    before, after = ["我们研究了", "使用", "比较", "它的"], ["算法", "硬件", "的应用", "是一种方法", "和优化"]
    documents = [f"{rng.choice(before)}量子退火{rng.choice(after)}" for _ in range(60)] + ["研究"] * 100
    documents += ["Qubitz and the list"] * 10 + ["qubitz"] * 10
    proposals = propose_words(documents, chinese, min_uses=15)
    words = {proposal.word: proposal.uses for proposal in proposals}
    assert words["量子退火"] == 60 and words["qubitz"] == 20 and words.keys().isdisjoint({"量子", "退火", "the"})
    assert words["研究"] > 60 and list(words).index("量子退火") < list(words).index("研究")


def test_a_list_as_editors_and_spreadsheets_save_it(tmp_path):
    (tmp_path / "terms.txt").write_bytes('\ufeff# mine\r\n\r\n C# \r\n"1,3-diol",,\r\n;\r\ntop  up\t\r\n量子'.encode())
    assert read_word_list(tmp_path / "terms.txt") == ["C#", "1,3-diol", "top up", "量子"]
    (tmp_path / "terms.txt").write_text("a\nqubit\t12\n")
    with pytest.raises(UserError, match="line 2: a list has one column"):
        read_word_list(tmp_path / "terms.txt")
    (tmp_path / "terms.txt").write_text("量子", encoding="gbk")
    with pytest.raises(UserError, match="Save the list as UTF-8"):
        read_word_list(tmp_path / "terms.txt")


def test_a_second_column_or_a_title_in_the_list_is_caught_by_checking_the_text(tmp_path, cli, tokenizer_dir):
    text, words = write_json_lines(tmp_path / "text.jsonl", ["a qubit of N,N-diol"]), tmp_path / "terms.csv"
    command = ["add-terms", text, "--tokenizer", tokenizer_dir, "--terms", words, "--out", tmp_path / "grown"]
    words.write_text("qubit,12\n")
    status, output = cli(*command)
    assert status == 1 and "'qubit,12'" in output and not (tmp_path / "grown").exists()
    words.write_text("our glossary\nqubit\nN,N-diol\n")
    status, output = cli(*command)
    assert status == 0 and "1 of them do not occur" in output and "our glossary" in output


def test_the_commands_report_the_tokens_saved(tmp_path, cli, tokenizer_dir, tokenizer, documents):
    common = [write_json_lines(tmp_path / "text.jsonl", documents[:100]), "--tokenizer", tokenizer_dir, "--out"]
    words = tmp_path / "terms.txt"
    assert "Wrote 5 words" in cli("propose-terms", *common, words, "--top", 5, "--min-uses", 3)[1]
    assert "may hold your edits" in cli("propose-terms", *common, words)[1]
    status, output = cli("add-terms", *common, tmp_path / "grown", "--terms", words)
    before, after = (
        sum(map(len, kind(documents[:100], add_special_tokens=False).input_ids))
        for kind in (tokenizer, AutoTokenizer.from_pretrained(tmp_path / "grown"))
    )
    assert status == 0 and after < before and f"save {before - after:,} of {before:,} tokens" in output
