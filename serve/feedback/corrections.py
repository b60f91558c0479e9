"""Turn stored corrections into labelled examples."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...common.errors import UserError
from ...tasks.examples import Example
from ...tasks.kinds import get_kind
from ...tasks.models.finding import find_spec
from ...tasks.models.spec import Spec
from ..store import Release, Row


def usable_examples(rows: Iterable[Row], spec: Spec) -> Iterator[tuple[Row, Example]]:
    """Yield each row with its labelled example. Skip rows that were stored for a model with other labels or kind."""
    kind = get_kind(spec.kind)
    for row in rows:
        if row.prediction.get(kind.answer_field) is not None:
            with suppress(UserError):
                yield row, kind.correct(Example(row.text, row.pair, location=row.id), row.target, spec)


def spec_of(release: Release) -> Spec:
    spec = find_spec(release.model, release.backbone)
    assert spec is not None  # only a model with a task head is ever released
    return spec
