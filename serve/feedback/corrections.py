"""Turn stored corrections into labelled examples."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...common.errors import UserError
from ...tasks.examples import Example, Turn
from ...tasks.kinds import get_kind
from ...tasks.kinds.labels import label_key
from ...tasks.models.finding import find_spec
from ...tasks.models.spec import Spec
from ..store import Release, Row


def input_of(row: Row) -> Example:
    turn = Turn(offer=row.prediction["offer"]) if "offer" in row.prediction else None
    return Example(row.text, row.pair, turn=turn, location=row.id)


def usable_examples(rows: Iterable[Row], spec: Spec) -> Iterator[tuple[Row, Example]]:
    """Yield each row with its labelled example. Skip rows that were stored for a model with other labels or kind."""
    kind = get_kind(spec.kind)
    for row in rows:
        if row.source == "discovered" or row.prediction.get(kind.answer_field) is not None:
            with suppress(UserError):
                yield row, kind.correct(input_of(row), row.target, spec)


def with_discovered_classes(spec: Spec, rows: Iterable[Row]) -> Spec:
    """Add the classes that reviewers have named and the model lacks."""
    kind = get_kind(spec.kind)
    if kind.class_prefix is None:
        return spec
    names = (kind.class_prefix + kind.fields_of(row.target)["label"] for row in rows if row.source == "discovered")
    new = {label_key(name): name for name in names}
    for label in spec.labels:
        new.pop(label_key(label), None)
    return spec.model_copy(update={"labels": [*spec.labels, *new.values()]})


def spec_of(release: Release) -> Spec:
    spec = find_spec(release.model, release.backbone)
    assert spec is not None  # only a model with a task head is ever released
    return spec
