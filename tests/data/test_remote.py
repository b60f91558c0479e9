"""Remote inputs, through the real clients, from a server on loopback that speaks a little of HTTP, S3 and GCS."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import documents_in as documents

from bertforge.common.errors import UserError
from bertforge.data.readers.inputs import find_inputs
from bertforge.data.settings import Source
from bertforge.tasks.files.loading import read_task
from bertforge.tasks.settings import FileSettings

pyarrow.parquet.write_table(pa.table({"text": ["two"]}), PARQUET := pa.BufferOutputStream())
FILES = {
    "data/train-0.jsonl.gz": gzip.compress(b'{"text": "one"}\n'),
    "data/train-1.parquet": PARQUET.getvalue().to_pybytes(),
    "data/test-0.txt": b"held back\n",
    "data/logo.png": b"\x89",
    "task.csv": b"text,label\ngood,pos\nbad,neg\n",
    "broken.jsonl": b'{"text": "a"}\n{"text": "b"}\n{"te\n',
    "cut.txt": b"a whole line\n" * 9,
}


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        prefix, path = parse_qs(url.query).get("prefix", [""])[0], unquote(url.path)
        name, listed = (
            path.partition("/bucket/")[2].removeprefix("o/"),
            [key for key in FILES if key.startswith(prefix)],
        )
        if name in FILES and path.startswith("/storage/"):
            self.answer(json.dumps(self.gcs_object(name)).encode())
        elif name in FILES:
            self.answer(FILES[name], missing=13 * (name == "cut.txt"))
        elif path.rstrip("/").endswith("/bucket/o"):
            self.answer(json.dumps({"items": list(map(self.gcs_object, listed))}).encode())
        elif "list-type" in url.query:
            keys = "".join(f"<Contents><Key>{key}</Key><Size>{len(FILES[key])}</Size></Contents>" for key in listed)
            self.answer(f"<ListBucketResult><KeyCount>{len(listed)}</KeyCount>{keys}</ListBucketResult>".encode())
        elif name == "data/":
            links = ["?C=N", "../", *(key.removeprefix(name) for key in FILES if key.startswith(name))]
            self.answer("".join(f'<a href="{link}">x</a>' for link in links).encode(), "text/html")
        else:
            self.answer(b"", status=404)

    do_HEAD = do_GET

    def gcs_object(self, name):
        return {"name": name, "bucket": "bucket", "size": str(len(FILES[name])), "generation": "1"}

    def answer(self, body, kind="application/octet-stream", status=200, missing=0):
        self.send_response(status)
        for header, value in {"Content-Length": len(body), "Content-Type": kind, "ETag": f'"{hash(body)}"'}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body[: len(body) - missing] if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        patch.setenv("no_proxy", "127.0.0.1")
        # Anonymous clients look for no credentials, and so talk to nothing but this server.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        patch.setitem(fsspec.config.conf, "s3", {"anon": True, "endpoint_url": address})
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": address})
        yield f"{address}/bucket"
        server.shutdown()


@pytest.mark.parametrize("store", ["http", "s3", "gs"])
def test_files_folders_and_patterns(web, store, capsys):
    bucket = web if store == "http" else f"{store}://bucket"
    assert documents(f"{bucket}/data/") == documents(f"{bucket}/data/train-*") == ["one", "two"]
    assert f"{bucket}/data/logo.png" in capsys.readouterr().err
    assert documents(f"{bucket}/data/test-0.txt") == ["held back"]
    assert [one.label for one in read_task(f"{bucket}/task.csv", FileSettings()).examples] == ["pos", "neg"]
    with pytest.raises(UserError, match=f"{bucket}/broken.jsonl, line 3: not valid JSON"):
        documents(f"{bucket}/broken.jsonl")
    with pytest.raises(UserError, match=f"Cannot list {bucket}/absent.txt"):
        documents(f"{bucket}/absent.txt")


def test_a_download_that_breaks_off_is_an_error_even_with_skip_bad(web):
    with pytest.raises(UserError, match=f"Cannot download {web}/cut.txt"):
        documents(f"{web}/cut.txt", skip_bad=True)


def test_the_signature_of_a_link_is_in_no_message(web, capsys):
    assert read_task(f"{web}/task.csv?signature=secret", FileSettings()) and "secret" not in capsys.readouterr().err
    assert documents(f"{web}/data/test-0.txt?signature=sec*ret") == ["held back"]
    for name in ("broken.jsonl", "absent.txt", "cut.txt", "data/logo.png"):
        with pytest.raises(UserError, match=name) as error:
            documents(f"{web}/{name}?signature=secret")
        assert "secret" not in str(error.value)


def test_links_that_differ_only_in_their_query_are_different_files(web):
    assert len(documents(f"{web}/data/test-0.txt?id=1", f"{web}/data/test-0.txt?id=2")) == 2


def test_a_changed_file_has_another_version(web, monkeypatch):
    source = Source((f"{web}/data/test-0.txt",))
    before = find_inputs(source)
    assert find_inputs(source) == before
    monkeypatch.setitem(FILES, "data/test-0.txt", b"HELD BACK\n")
    assert find_inputs(source)[0].version != before[0].version
