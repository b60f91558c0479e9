import os
import socket
from functools import cache

os.environ.setdefault("DS_ACCELERATOR", "cpu")  # `make gpu-check` sets cuda
os.environ["OMP_NUM_THREADS"] = "1"  # test processes and their ranks share the cores

import pytest
from hypothesis import settings
from support import prepare, small, train, write_json_lines

from bertforge.data.corpus import open_corpus
from bertforge.data.prepare.job import prepare_corpus
from bertforge.data.settings import Preparation, Source, TokenizerOptions
from bertforge.data.tokenizer.load import load_tokenizer
from bertforge.data.tokenizer.train import train_tokenizer
from bertforge.launcher.demo_text import demo_documents

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def documents():
    return demo_documents()[:600]


@pytest.fixture(scope="session")
def text_file(tmp_path_factory, documents):
    return write_json_lines(tmp_path_factory.mktemp("text") / "text.jsonl", documents)


@pytest.fixture(scope="session")
def tokenizer_dir(tmp_path_factory, text_file):
    out = tmp_path_factory.mktemp("tokenizer")
    train_tokenizer(Source((text_file,)), out, TokenizerOptions(500))
    return out


@pytest.fixture(scope="session")
def tokenizer(tokenizer_dir):
    return load_tokenizer(str(tokenizer_dir))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory, tokenizer):
    from task_support import save_encoder

    return save_encoder(tmp_path_factory.mktemp("encoder"), tokenizer)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, text_file, tokenizer):
    out = tmp_path_factory.mktemp("corpus")
    prepare_corpus(Source((text_file,)), tokenizer, out, Preparation(0.05, sentences=True, shard_tokens=10_000))
    return open_corpus(out)


@pytest.fixture(scope="session")
def other_corpus(tmp_path_factory, documents, tokenizer):
    return prepare(tmp_path_factory.mktemp("other"), documents[:50], tokenizer)


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its exit status and everything it printed."""
    from bertforge.launcher.cli import main

    def run(*arguments):
        try:
            main(list(map(str, arguments)))
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def reference(tmp_path_factory, corpus):
    """The small run, uninterrupted on one rank, with a checkpoint of every third step."""
    run = tmp_path_factory.mktemp("reference")
    train(small(corpus, run, "checkpoint.keep_every=3"))
    return run


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """Gives the stand-in device of a compute capability, by default the oldest that this torch is meant for."""
    from stand_in import CAPABILITIES, StandIn

    build = cache(lambda capability: StandIn(tmp_path_factory.mktemp(f"sm_{capability}"), capability))
    return lambda capability=CAPABILITIES[0]: build(capability)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker ends up alone with one."""
    items.sort(key=lambda item: item.path.stem not in ("test_compiled", "test_finetune", "test_serve"))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail tests that lack Slurm or root")


@pytest.fixture(scope="session")
def unavailable(request):
    return pytest.fail if request.config.getoption("--no-skips") else pytest.skip
