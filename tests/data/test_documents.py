"""What is taken as a document: in text files of each layout, in folders, in web pages and in workbooks."""

import bz2
import json
import random
import textwrap

import pytest
import xlsxwriter
from support import documents_in as documents
from support import stored, write_json_lines

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.data.corpus import open_corpus
from bertforge.data.readers.documents import ReadCounts
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.settings import FileSettings

WORDS = "the a river old town keeps its bridge and market beside every quiet harbour where sailors gather".split()  # noqa: SIM905
SOURCE = "def double(x):\n    if x:\n        return 2 * x\n\n\n    return None"


def sentences(seed, count):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(6, 22))).capitalize() + "." for _ in range(count)]


STORIES = [sentences(seed, 5 + seed % 7) for seed in range(40)]
PROSE = [" ".join(story) for story in STORIES]


def wrapped(text, width=72, **options):
    return textwrap.fill(text, width, **options)


def read(folder, content, name="a.txt", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return documents(folder / name, **options)


@pytest.mark.parametrize(
    "options", [{}, {"width": 40}, {"width": 120}, {"initial_indent": "   ", "subsequent_indent": "   "}]
)
def test_wrapped_paragraphs_come_back_as_they_were(tmp_path, options):
    assert read(tmp_path, "\n\n".join(wrapped(text, **options) for text in PROSE)) == PROSE


def test_wrapped_chinese_gains_no_spaces(tmp_path):
    texts = [f"{'我们去了北京，看了很多地方。然后又回到上海的家里休息。' * (3 + count)}" for count in range(9)]
    assert read(tmp_path, "\n\n".join(wrapped(text, 35) for text in texts)) == texts


def test_the_chapters_of_a_book_stay_together(tmp_path):
    chapters = [[f"Chapter {start}", *PROSE[start : start + 10]] for start in range(0, 40, 10)]
    book = "\n\n\n\n".join("\n\n".join(map(wrapped, chapter)) for chapter in chapters)
    assert read(tmp_path, book) == ["\n\n".join(chapter) for chapter in chapters]


def test_wrapped_text_without_blank_lines_is_cut_into_passages_at_sentence_ends(tmp_path):
    passages = read(tmp_path, "\n".join(map(wrapped, PROSE)))
    assert " ".join(passages).split() == " ".join(PROSE).split()
    assert 5 < len(passages) < 30 and all(passage.endswith(".") for passage in passages)


@pytest.mark.parametrize(("line_end", "gap"), [("\n", "\n\n"), ("\n", "\n \n\n"), ("\n\n", "\n\n\n\n")])
def test_a_sentence_on_each_line_with_blank_lines_between_documents(tmp_path, line_end, gap):
    expected = [line_end.join(story) for story in STORIES]
    assert read(tmp_path, gap.join(expected)) == expected
    assert read(tmp_path, gap.join(expected), text_unit="line") == [line for story in STORIES for line in story]


@pytest.mark.parametrize(
    "lines",
    [PROSE, sentences(0, 200), [f"Post {n}. {text[:130]}".strip() for n, text in enumerate(PROSE)], ["ACGT" * 20] * 30],
    ids=["documents", "sentences", "cut posts", "reads"],
)
def test_a_document_on_each_line_stays_as_it_is(tmp_path, lines):
    for content in ("\n".join(lines), "\n\n".join(lines), "\n".join([*lines[:15], "", *lines[15:]])):
        assert read(tmp_path, content) == lines


def test_paragraphs_between_blank_lines_are_asked_about(tmp_path):
    groups = ["\n".join(" ".join(sentences(seed + 100 * line, 4)) for line in range(3)) for seed in range(9)]
    with pytest.raises(UserError, match=r"Cannot tell what one document of .*a.txt is.*--text-unit block"):
        read(tmp_path, "\n\n".join(groups))
    assert documents(tmp_path / "a.txt", text_unit="block") == groups


@pytest.mark.parametrize(("articles", "lines", "length"), [(2, 60, 1), (9, 6, 4), (9, 6, 9)])
def test_groups_of_lines_that_keep_to_a_topic_are_documents(tmp_path, articles, lines, length):
    def about(topic, seed):
        return " ".join(sentences(seed, length)) + "".join(
            f" {letter}{topic}word." for letter in "abcdefghijklmnopqr"[: 9 * length]
        )

    groups = ["\n".join(about(topic, 100 * topic + line) for line in range(lines)) for topic in range(articles)]
    assert read(tmp_path, "\n\n".join(groups)) == groups


def test_wrapped_thai_and_changing_widths_are_recognised(tmp_path):
    thai = "".join(random.Random(0).choices(["แมว", "กิน", "ปลา", "ที่บ้าน", "วันนี้"], k=3_000))
    passages = read(tmp_path, wrapped(thai))
    assert "".join(passages) == thai and len(passages) < 9
    mixed = [wrapped(text, 50 if number < 33 else 79) for number, text in enumerate(PROSE)]
    assert len(read(tmp_path, "\n".join(mixed))) < 30
    with pytest.raises(UserError, match="run on into the next"):
        read(tmp_path, "\n".join(map(wrapped, PROSE)).replace("\n", "\n\n"))


def test_gaps_on_a_title_page_do_not_make_the_book_one_document(tmp_path):
    passages = read(tmp_path, "Title\n\n\nby Nobody\n\n\n" + "\n\n".join(map(wrapped, PROSE * 5)))
    assert max(map(len, passages)) < 12_000


@pytest.mark.parametrize(("name", "length"), [("{}.txt", 9), ("shard-{}.txt", 1)])
def test_many_small_shards_keep_a_document_on_each_line(tmp_path, name, length):
    for number in range(20):
        lines = (" ".join(sentences(10 * number + line, length)) for line in range(5))
        (tmp_path / name.format(number)).write_text("\n".join(lines))
    assert len(documents(tmp_path)) == 100


def test_each_of_many_small_files_is_a_document(tmp_path):
    for number, story in enumerate(STORIES):
        (tmp_path / f"{number:02d}.txt").write_text("\n".join(story))
    assert documents(tmp_path) == ["\n".join(story) for story in STORIES]


def test_markdown_stays_whole_unless_it_is_the_only_file(tmp_path):
    page = "\n\n".join(f"## Part {number}\n\n{text}\n\n- one\n- two" for number, text in enumerate(PROSE))
    passages = read(tmp_path, page, "a.md")
    assert "\n\n".join(passages) == page and len(passages) > 9
    (tmp_path / "b.md").write_text("# Other\n\ntext\n")
    assert documents(tmp_path) == [page, "# Other\n\ntext"]


def test_the_same_prose_in_three_layouts_gives_the_same_shards(tmp_path, tokenizer_dir, capsys):
    write_json_lines(tmp_path / "a.jsonl", PROSE)
    (tmp_path / "wrapped.txt").write_text("\n\n".join(map(wrapped, PROSE)))
    (tmp_path / "sentences.txt").write_text("\n\n".join(map("\n".join, STORIES)))
    corpora = [
        open_corpus(api.prepare(path, tokenizer_dir, tmp_path / f"{path.stem}-corpus", held_out=0.2, workers=1))
        for path in sorted(tmp_path.iterdir())
    ]
    assert len({corpus.manifest.fingerprint for corpus in corpora}) == 1 and len(stored(corpora[0], "held_out")) > 3
    assert "wrapped.txt: the text between blank lines, with its wrapped lines joined" in capsys.readouterr().out


def test_code_keeps_its_indentation(tmp_path):
    assert read(tmp_path, SOURCE + "\n", "a.py") == read(tmp_path, SOURCE, "a.txt") == [SOURCE]
    method = textwrap.indent(SOURCE, "    ")
    assert documents(write_json_lines(tmp_path / "a.jsonl", [f"\n{method}\n", "  prose "])) == [method, "prose"]


def test_fasta(tmp_path):
    assert read(tmp_path, f">one\n{'ACGT' * 15}\nAC\n>two\nTTGA\n") == ["ACGT" * 15 + "AC", "TTGA"]
    assert read(tmp_path, ">one human\nACGT\nAC\n\n>two\nTTGA\n", "a.fa") == ["ACGTAC", "TTGA"]


def test_wikiextractors_output(tmp_path):
    tagged = (
        '<doc id="1" url="u" title="A">\nA\n\nR&amp;D is work.\nMore.\n\n</doc>\n<doc id="2" title="B">\nB\n</doc>\n'
    )
    assert read(tmp_path, tagged, "AA/wiki_00", text_unit="line") == ["A", "R&D is work.", "More.", "B"]
    read(tmp_path, bz2.compress(b'<doc id="3">\nC\n</doc>\n'), "AA/wiki_01.bz2")
    read(tmp_path, '{"id": "4", "text": "D"}\n{"id": "5", "text": "E"}\n', "AB/wiki_00")
    assert documents(tmp_path) == ["A\n\nR&D is work.\nMore.", "B", "C", "D", "E"]


@pytest.mark.parametrize(
    ("declared", "encoding"), [("", "utf-8"), ("gb2312", "gbk"), ("gb2312", "utf-16"), ("utf-16", "utf-8")]
)
def test_a_web_page_is_its_main_text(tmp_path, declared, encoding):
    page = f"""<html><head><meta charset="{declared}"><title/><script>var x;</script></head>
        <body><nav><a href="/">Home</a></nav>
        <article><h1>北京</h1><p>Salt &amp; <b>pepper</b>
        go well.</p><ul><li>So does a list.</li></ul></article><ul><li><a href="/a">Menu</a></li></ul>
        <footer>Imprint</footer></body></html>"""
    assert read(tmp_path, page.encode(encoding), "a.html") == ["北京\n\nSalt & pepper go well.\n\nSo does a list."]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 1, 1, row)
    return path


ROWS = [["Tickets"], [], ["id", "Text", "label"], [1, 'Two\nlines, "quoted"; yes', 1], [], [2, "第二", 0], [3, 2024, 1]]
CELLS = ['Two\nlines, "quoted"; yes', "第二", "2024"]


def test_a_workbook_is_read_as_a_corpus_and_as_a_task(tmp_path, capsys):
    path = workbook(tmp_path / "a.xlsx", notes=[["Made in May"]], rows=ROWS, empty=[])
    assert documents(path) == CELLS and "left out the sheets ['notes']" in capsys.readouterr().err
    found = [(one.text, one.label, one.location) for one in read_task(str(path), FileSettings()).examples]
    assert found == list(zip(CELLS, "101", ["line 5", "line 7", "line 8"], strict=True))

    path = workbook(tmp_path / "b.xlsx", May=ROWS, June=[["text"], ["one, more"]])
    assert documents(path) == [*CELLS, "one, more"]
    with pytest.raises(UserError, match=r"any of the sheets \['May', 'June'\]"):
        read_task(str(path), FileSettings())
    assert documents(workbook(tmp_path / "c.xlsx", Train=ROWS, Test=[["text"], ["held back"]])) == CELLS
    with pytest.raises(UserError, match="not a whole workbook"):
        read(tmp_path, path.read_bytes()[:900], "cut.xlsx")


def test_a_sheet_saved_as_unicode_text(tmp_path):
    content = 'id\ttext\tlabel\r\n1\t"Two\nlines, ""quoted""; yes"\ta\r\n2\t第二\tb\r\n3\t2024\ta\r\n'
    assert read(tmp_path, content.encode("utf-16")) == CELLS
    for labelled in (True, False):
        assert [one.text for one in read_task(str(tmp_path / "a.txt"), FileSettings(), labelled).examples] == CELLS
    assert read(tmp_path, 'Text\r\n"one, more"\r\ntwo\r\n'.encode("utf-16")) == ["one, more", "two"]
    assert read(tmp_path, 'id\tText\n1\t"a\nb\nc\nd"\n') == ["a\nb\nc\nd"]
    with pytest.raises(UserError, match=r"among \['id', 'review'\].*--text-field"):
        read(tmp_path, "id\treview\n1\tgood\n2\tbad\n")
    assert documents(tmp_path / "a.txt", text_field="review") == ["good", "bad"]


def test_files_of_no_known_kind_are_skipped_counted_and_named(tmp_path, capsys):
    for name, content in {"a.txt": "text", "b.py": SOURCE, "c.png": "\0", "sub/d.pdf": "", "README.md": "x"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert documents(tmp_path) == ["text", SOURCE]
    said = capsys.readouterr().err
    assert f"Skipped 2 files of no known kind: {tmp_path}/c.png, {tmp_path}/sub/d.pdf." in said and "README.md" in said
    assert documents(f"{tmp_path}/[a-c].*") == ["text", SOURCE]


def test_a_source_tree_may_hold_settings_and_files_called_train_and_test(tmp_path):
    for name, content in {"train.py": "a", "test.py": "b", "x.js": "c", "package.json": '{"name": "x"}'}.items():
        (tmp_path / name).write_text(content)
    read_counts = ReadCounts()
    assert documents(tmp_path, read_counts=read_counts) == ["b", "a", "c"]
    assert "package.json: nothing, as no text field" in read_counts.describe_units()[0]


@pytest.mark.parametrize(
    "pattern", ["{}-00000-of-00001.txt", "{}.txt", "data/{}/part.txt", "wiki.{}.txt", "en/c4-{}.0001.txt", "{}_1.TXT"]
)
def test_a_folder_gives_its_training_split(tmp_path, capsys, pattern):
    for split in ("train", "validation", "test"):
        read(tmp_path, split, pattern.format(split))
    assert documents(tmp_path) == ["train"] and "Skipped 2 files outside the split train" in capsys.readouterr().err
    assert documents(tmp_path, split="dev") == ["validation"]
    with pytest.raises(UserError, match="has no split extra"):
        documents(tmp_path, split="extra")


@pytest.mark.parametrize(
    ("names", "split", "expected"),
    [
        ("labels notes test train vocab", "train", "labels notes train vocab"),
        ("corpus test valid", "train", "corpus"),
        ("test valid", "train", "test valid"),
        ("extra-0 train-0 validation-0", "validation", "validation-0"),
        ("extra-0 train-0 validation-0", "extra", "extra-0"),
    ],
)
def test_splits_among_other_files(tmp_path, names, split, expected):
    for name in names.split():
        (tmp_path / f"{name}.txt").write_text(name)
    assert documents(tmp_path, split=split) == expected.split()


def test_articles_about_trains_and_tests_are_not_splits(tmp_path):
    names = ["apple", "bridge", "contest", "test_cricket", "train_station"]
    for name in names:
        (tmp_path / f"{name}.txt").write_text(name)
    assert documents(tmp_path) == names


ARTICLES = [{"id": number, "text": text} for number, text in enumerate(PROSE)]


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ({"content": "news feed", "articles": ARTICLES}, "articles.text"),
        ({"text": "news feed", "authors": [{"name": "a"}], "articles": ARTICLES}, "articles.text"),
        ({"content": "news feed", "data": {"articles": ARTICLES}}, "data.articles.text"),
        ({"content": "news feed", "articles": PROSE}, "articles.*"),
        ({"content": "news feed", "articles": [{"summary": text} for text in PROSE]}, "articles.summary"),
        ({"content": "news feed", "articles": {one["id"]: one for one in ARTICLES}}, "articles.*.text"),
    ],
)
@pytest.mark.parametrize("copies", [1, 2])
def test_a_title_is_not_taken_for_the_documents_beside_it(tmp_path, record, path, copies):
    content = "\n".join([json.dumps(record)] * copies)
    with pytest.raises(UserError, match=f"a list of 40 texts. Give --text-field '{path}"):
        read(tmp_path, content, "a.json")
    assert documents(tmp_path / "a.json", text_field=path) == PROSE * copies
    assert documents(tmp_path / "a.json", text_field=next(iter(record))) == ["news feed"] * copies


def test_annotations_beside_a_text_are_not_documents(tmp_path):
    record = {"text": "Ann met Bob.", "entities": [{"text": "Ann"}, {"text": "Bob"}], "links": ["x" * 99, "y" * 99]}
    assert read(tmp_path, json.dumps(record), "a.json") == ["Ann met Bob."]
    later = json.dumps({"text": "A post.", "comments": ARTICLES})
    assert read(tmp_path, f"{json.dumps(record)}\n{later}", "a.json") == ["Ann met Bob.", "A post."]
