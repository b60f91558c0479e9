"""Write clusters of queries as a sheet of candidate intents, and import those that a reviewer has named."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...common.errors import UserError, suggestion
from ...common.files import require_new_file
from ...common.hashing import key
from ...data.readers.records import Record
from ...tasks.clusters import Cluster
from ...tasks.files.cells import as_label
from ...tasks.files.sheets import save_sheet, unescaped
from ...tasks.kinds import get_kind
from ...tasks.kinds.labels import label_key
from ...tasks.models.spec import Spec
from ..store import Release, Row, Store
from .review import NO, YES, read_sheet

EXAMPLES, LONGEST_EXAMPLE, LONGEST_NAME = 5, 300, 100


class Query(NamedTuple):
    text: str
    id: str = ""  # in the store
    predicted: str = ""


def queries_file(sheet: Path) -> Path:
    return sheet.with_name(f"{sheet.stem}.queries{sheet.suffix}")


def require_new_sheets(out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".tsv"):
        raise UserError(f"Cannot tell the format of {out}. End its name in .csv or .tsv.")
    require_new_file(out)
    require_new_file(queries_file(out))


def stored_queries(store: Store, task: str) -> list[Query]:
    if not (rows := store.deferred(task)):
        raise UserError(f"No deferred queries of {task} await review. Serve it with --keep-deferred, or name a FILE.")
    return [Query(row.text, row.id, row.prediction.get("label", "")) for row in rows]


def write_clusters(queries: Sequence[Query], clusters: Sequence[Cluster], out: Path) -> None:
    """One sheet has a line for each cluster, and another beside it has a line for each query."""
    # The id ties the two sheets together, so that a name can never reach the queries of another run.
    names = [
        f"c{number}-{key(*(ascii(queries[at]) for at in one.members)) % 16**6:06x}"
        for number, one in enumerate(clusters, 1)
    ]
    lines, members = [], []
    for name, cluster in zip(names, clusters, strict=True):
        inside = [queries[index] for index in cluster.members]
        texts = list(dict.fromkeys(one.text for one in inside))
        likeliest = Counter(one.predicted for one in inside).most_common(1)[0][0]
        shown = [texts[len(texts) * number // EXAMPLES][:LONGEST_EXAMPLE] for number in range(EXAMPLES)]
        lines.append(
            {"cluster": name, "name": "", "size": len(inside), "key_phrases": "; ".join(cluster.phrases)}
            | {f"example_{number}": text for number, text in enumerate(shown, start=1)}
            | {"predicted": likeliest, "queries": queries_file(out).name}
        )
        members += [{"cluster": name, "approved": "yes", "text": one.text, "id": one.id} for one in inside]
    save_sheet(queries_file(out), members, private=True)
    save_sheet(out, lines, private=True)


def import_clusters(
    store: Store, release: Release, spec: Spec, sheet: Path, lines: list[Record], encoding: str
) -> list[str]:
    """Approve the queries of each named cluster, or none if a line is invalid. Return a remark on each name."""
    kind = get_kind(spec.kind)
    if kind.class_prefix is None or spec.pairs:
        raise UserError(f"The task {release.task} does not give one class to one text, so it cannot learn clusters.")
    if not lines[0].fields.keys() >= {"name", "queries"}:
        raise UserError(f"{sheet} needs the columns name and queries. Give the first sheet that `discover` wrote.")
    known = kind.class_names(spec.labels)
    names, spelling = _names(sheet, lines), {label_key(label): label for label in known}
    path = sheet.with_name(Path(unescaped(next(filter(None, (one.fields["queries"] for one in lines)), "?"))).name)
    if not path.is_file():
        raise UserError(f"{sheet} needs {path} beside it, as `bertforge discover` wrote it.")
    approved, rejected, members = list[Row](), list[Row](), read_sheet(path, encoding)
    if lost := names.keys() - {cells.get("cluster") for _, cells, _ in members}:
        raise UserError(f"{path} has no query of the cluster {min(lost)[:40]}. Are both sheets from the same run?")
    for location, cells, _ in members:
        if name := names.get(cells["cluster"]):
            label, verdict = spelling.setdefault(label_key(name), name), cells.get("approved", "").lower()
            if verdict not in (*YES, *NO, ""):
                raise UserError(f"{path}, {location}: write yes or no under approved. Nothing was imported.")
            if row := _row(store, release, cells, f"{path}, {location}"):
                (approved if verdict in YES else rejected).append(row._replace(target=kind.answer_in({"label": label})))
    if not approved + rejected:
        raise UserError(f"The task {release.task} has none of the queries in {path}. Check --state and --task.")
    store.discover(approved, rejected)
    ids = {row.id for row in approved}
    taken = (row for row in store.approved(release.task) if row.source == "discovered" and row.id in ids)
    sizes = Counter(kind.fields_of(row.target)["label"] for row in taken)
    remarks = {label: "is known." if label in known else f"is new.{suggestion(label, known, 0.9)}" for label in sizes}
    return [f"{label}, with {size:,} queries, {remarks[label]}" for label, size in sizes.items()]


def _names(sheet: Path, lines: list[Record]) -> dict[str, str]:
    names: dict[str, str] = {}
    for location, cells, _ in lines:
        name = unescaped(cells["name"]) and as_label(unescaped(cells["name"]))
        if name and (len(name) > LONGEST_NAME or names.setdefault(cells["cluster"], name) != name):
            raise UserError(f"{sheet}, {location}: give a cluster one name, of up to {LONGEST_NAME} characters.")
    if not names:
        raise UserError(f"No cluster of {sheet} has a name. Write the intent under name, for each one to learn.")
    return names


def _row(store: Store, release: Release, cells: dict[str, str], where: str) -> Row | None:
    """A stored query keeps its stored text, as spreadsheets alter texts. Another gets an id from its text."""
    if name := cells.get("id", "").lower():
        row = store.row(name)  # which may have made room for newer ones
        return row._replace(source="discovered") if row and row.task == release.task else None
    if not (text := unescaped(cells.get("text", ""))):
        raise UserError(f"{where}: it has no text. Remove it.")
    return Row(release.task, "discovered", release.version, text, None, {}, None, f"r{key(release.task, text):016x}")
