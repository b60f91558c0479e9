import bz2
import csv
import gzip
import io
import json
import lzma

import datasets
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import documents_in as documents

from bertforge.common.errors import UserError
from bertforge.data.readers import json_files, records
from bertforge.data.readers.documents import ReadCounts
from bertforge.data.readers.records import MAX_DOCUMENT_CHARACTERS

TEXTS = ["First, a document.", "第二个文档。"]
CLEAN = {
    "a.txt": "First, a document.\n第二个文档。\n",
    "a.jsonl": '{"text": "First, a document."}\n{"id": 2, "text": "第二个文档。"}\n',
    "B.JSON": '{"text": "First, a document."}\n{"id": 2, "text": "第二个文档。"}\n',
    "a.json": '[\n {\n  "text": "First, a document."\n },\n {"text": "第二个文档。"}\n]\n',
    "a.csv": 'id,"text"\n1,"First, a document."\n2,第二个文档。\n',
    "a.tsv": '"text"\tid\nFirst, a document.\t1\n第二个文档。\t2\n',
}
COMPRESS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def read(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return documents(folder / name, **options)


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: "\n" + text.replace("\n", "\n\n \n"),
        lambda text: text.rstrip().replace('"text"', '"Text"'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, saved):
    assert read(tmp_path, name, saved(CLEAN[name])) == TEXTS


@pytest.mark.parametrize("suffix", COMPRESS)
def test_compression(tmp_path, suffix):
    for name, clean in CLEAN.items():
        assert read(tmp_path, name + suffix, COMPRESS[suffix](clean.encode())) == TEXTS
    with pytest.raises(UserError, match=f"not a whole {suffix} file"):
        read(tmp_path, "cut.txt" + suffix, COMPRESS[suffix](CLEAN["a.txt"].encode() * 9)[:-10])


@pytest.mark.parametrize("encoding", ["utf-16-le", "gb18030"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    for name, clean in CLEAN.items():
        with pytest.raises(UserError, match=r"((line|record) \d:|jsonl? is|JSON is) not UTF-8.*--encoding"):
            read(tmp_path, name, clean.encode(encoding))
        assert read(tmp_path, name, clean.encode(encoding), encoding=encoding) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        "id;Content\n1;First, a document.\n;\n2;第二个文档。;\n",
        "sep=;\nid;text\n1;First, a document.\n2;第二个文档。\n",
        'My corpus,\n,\n id , TEXT \n1, "First, a document."\n2, 第二个文档。\n',
        "text\nFirst, a document.\n第二个文档。\n",
        'text\n"First, a document."\n""\n第二个文档。\n',
        ',text\n0,"First, a document."\n,text\n0,第二个文档。\n',
        "id|正文\n1|First, a document.\n2|第二个文档。\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, "a.csv", content) == TEXTS


@given(
    texts=st.lists(st.text("ab ,;\"\n'文", min_size=1).map(lambda text: f"x{text}x"), max_size=6),
    separator=st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert read(tmp_path_factory.mktemp("table"), "a.csv", written.getvalue()) == texts


def test_unbalanced_quotes_in_a_tsv_cost_no_row(tmp_path):
    texts = ['"It opens', "plain", 'and closes"', '"Half" quoted', '"never closed']
    assert read(tmp_path, "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)) == texts


@pytest.mark.parametrize(
    "value",
    [
        TEXTS,
        {"version": 1, "data": [{"text": text} for text in TEXTS]},
        {"text": TEXTS},
        {"id": {"0": 1, "1": 2}, "text": dict(enumerate(TEXTS))},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_layouts(tmp_path, value, indent):
    assert read(tmp_path, "a.json", json.dumps(value, indent=indent)) == TEXTS


def test_an_object_with_a_record_on_each_line(tmp_path):
    assert read(tmp_path, "a.json", '{"data": [\n{"text": "a"},\n{"text": "b"}\n]}') == ["a", "b"]


@pytest.mark.parametrize("size", [1, 7, 64])
def test_an_array_is_read_in_pieces_of_any_size(tmp_path, monkeypatch, size):
    monkeypatch.setattr(records, "CHUNK_BYTES", size)
    monkeypatch.setattr(json_files, "CHUNK_BYTES", size)
    texts = [f"a ], {'b' * count}!" for count in range(30)]
    assert read(tmp_path, "a.json", json.dumps([{"text": text} for text in texts], indent=1)) == texts


def test_parquet_arrow_and_data_set_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    table = pa.table({"id": [1, 2, 3], "Text": [TEXTS[0], None, TEXTS[1]]})
    (tmp_path / "repository").mkdir()
    pyarrow.parquet.write_table(table[:2], tmp_path / "repository/train-0.parquet")
    pyarrow.parquet.write_table(table[2:], tmp_path / "repository/train-1.parquet")
    (tmp_path / "repository/README.md").write_text("About this data set.")
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    rows = datasets.Dataset(table)
    rows.save_to_disk(tmp_path / "saved", num_shards=2)
    datasets.DatasetDict(train=rows, test=rows.select([2])).save_to_disk(tmp_path / "splits")
    for name in ("repository", "a.arrow", "saved", "splits"):
        assert documents(tmp_path / name) == TEXTS
    assert documents(f"hf:{tmp_path}/repository") == TEXTS
    assert documents(tmp_path / "splits", split="test") == TEXTS[1:]
    for name, options, message in [
        (tmp_path / "splits", {"split": "dev"}, "Choose one of"),
        (f"hf:{tmp_path}/repository", {"split": "dev"}, "Cannot open the data set"),
        (tmp_path / "a.arrow", {"text_field": "body"}, r"a.arrow: no \"body\" field among \['id', 'Text'\]"),
        (tmp_path / "a.arrow", {"text_field": "id"}, "row 1.*holds int"),
    ]:
        with pytest.raises(UserError, match=message):
            documents(name, **options)


def test_text_units(tmp_path):
    text = "one\ntwo\n\n\nthree"
    assert read(tmp_path, "a.txt", text, text_unit="line") == ["one", "two", "three"]
    assert read(tmp_path, "a.txt", text, text_unit="block") == ["one\ntwo", "three"]
    assert read(tmp_path, "wiki_00", text, text_unit="file", format="text") == [text]


def test_a_stray_nul_is_left_to_the_tokenizer(tmp_path):
    assert read(tmp_path, "a.txt", "fixed width\0\0\0\0\0") == ["fixed width\0\0\0\0\0"]


def test_null_text_and_half_an_emoji(tmp_path):
    assert read(tmp_path, "a.jsonl", '{"say": null}\n{"say": "a \\ud83d"}', text_field="say") == ["a \ufffd"]


def test_folders_and_patterns_are_read_in_name_order_and_each_file_once(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.txt", "a.txt", "sub/c.txt", ".DS_Store"):
        (tmp_path / name).write_text(name)
    assert (
        documents(tmp_path, tmp_path / "a.txt") == documents(f"{tmp_path}/**/*.txt") == ["a.txt", "b.txt", "sub/c.txt"]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "cut\n{"text": "b"}', "a.jsonl, line 2: not valid JSON"),
        ("a.jsonl", '{"text": "cut\n{"text": "a"}\n{"text": "b"}', "a.jsonl, line 1: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"say": "x"}\n{"text": "b"}', r"line 2: no \"text\" field among \['say'\]"),
        ("a.jsonl", '{"text": "a"}\n{"text": ["x"]}\n{"text": "b"}', "holds list"),
        ("a.jsonl", '{"text": "a"}\n' + "[" * 100_000 + '\n{"text": "b"}', "too large"),
        ("a.json", '["a",\n 5, "b"]', "record 2: not an object"),
        ("a.txt", b"a\ncaf\xe9\nb", "line 2: not UTF-8"),
        ("a.csv", b"id,text\n1,a\n2,caf\xe9\n3,b", "line 3: not UTF-8"),
        ("a.csv", "id,text\n1,a\n2,one, two\n3,b", "line 3: 3 fields, and the header has 2"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,b', "line 3: not a valid row"),
        ("a.txt", "a\n" + "x" * (MAX_DOCUMENT_CHARACTERS + 1) + "\nb", "line 2: a document is longer than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_is_named_or_else_skipped_and_counted(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{message}.*--skip-bad"):
        read(tmp_path, name, content)
    read_counts = ReadCounts()
    assert read(tmp_path, name, content, skip_bad=True, read_counts=read_counts) == ["a", "b"]
    assert (read_counts.skipped, read_counts.empty, len(read_counts.faults)) == (1, 0, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", "x", "Cannot tell the format"),
        ("a.txt", "wide".encode("utf-16-le"), "line 1: not UTF-8"),
        ("a.json", '[{"text": "a"},\n{"text": "cut', "line 2: not valid JSON"),
        ("a.json", '["a"]\n["b"]', "more text follows the array"),
        ("a.csv", "id;say\n1;a", r"no header that names its text among \['id', 'say'\].*--text-field"),
        ("a.csv", "body,content\na,b", "any of"),
        ("a.csv", "1,lost\n2,text\n3,b", "no header"),
        ("a.parquet", "PAR1", "not a whole Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_a_file_past_the_limit_is_refused_as_one_document(tmp_path):
    with pytest.raises(UserError, match="longer than the limit"):
        read(tmp_path, "a.txt", ("x" * 999 + "\n") * 10_001, text_unit="file")


def test_a_text_column_beside_an_object_of_metadata(tmp_path):
    assert read(tmp_path, "a.json", b'{"meta":{"v":1},"text":{"0":"x","1":"y"}}') == ["x", "y"]
