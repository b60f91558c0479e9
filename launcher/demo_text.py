"""The demo's text, which every Python installation has: its help topics and the standard library's docstrings."""

import ast
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

_NOT_PROSE = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
_MIN_WORDS = 8


def demo_documents() -> list[str]:
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    documents = (" ".join(text.split()) for text in (*paragraphs, *_docstrings()))
    return list(dict.fromkeys(text for text in documents if _is_prose(text)))


def _is_prose(text: str) -> bool:
    return len(text.split()) >= _MIN_WORDS and sum(map(str.isalpha, text)) > 0.7 * len(text)


def _docstrings() -> Iterator[str]:
    """Parse the modules without importing them, because some open windows or browsers on import."""
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("*/*.py"), *library.glob("*/*/*.py")]):
        if _NOT_PROSE.isdisjoint(path.relative_to(library).parts):
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    yield ast.get_docstring(node) or ""
