"""Draw a uniform sample of documents from any amount of text, in bounded memory."""

import heapq
from collections.abc import Iterator

from ...common.console import warn
from ...common.hashing import key
from ..settings import Source
from .documents import ReadCounts, no_text, read_documents
from .inputs import find_inputs, grouped

READ_CHARACTERS = 4_000_000_000  # no further group of files is opened after this many characters
SAMPLE_DOCUMENTS = 2_000_000


def sample_documents(source: Source, characters: int) -> list[str]:
    """Keep the documents with the highest hashes, so that the sample does not depend on their order.

    They are returned in the order of their hashes, so that any start of the list is a uniform sample too.
    """
    heap: list[tuple[int, str]] = []
    size, read_counts = 0, ReadCounts()
    for text in _some_documents(source, read_counts):
        heapq.heappush(heap, (key("sample", text), text))
        size += len(text)
        while size > characters or len(heap) > SAMPLE_DOCUMENTS:
            size -= len(heapq.heappop(heap)[1])
    for line in read_counts.describe_units():
        warn(line)
    if read_counts.skipped:
        warn(f"Skipped {read_counts.skipped:,} documents, such as {read_counts.faults[0]}")
    return [text for _, text in sorted(heap)]


def _some_documents(source: Source, read_counts: ReadCounts) -> Iterator[str]:
    """Yield every document or, for a very large input, the documents of files chosen at random."""
    groups, size = grouped(find_inputs(source)), 0
    for index in sorted(range(len(groups)), key=lambda index: key("files", index)):
        for text in read_documents(groups[index], source, read_counts):
            size += len(text)
            yield text
        if size > READ_CHARACTERS:
            return
    if not size:
        raise no_text(source, read_counts)
