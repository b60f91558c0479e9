"""Find the rows whose label is missing, also where a program has written a placeholder such as NaN."""

from ...common.console import counted, listed, warn
from ...common.errors import UserError
from .cells import is_empty, is_placeholder
from .columns import Table

LINES_SHOWN = 20


def without_missing_labels(table: Table, policy: str, empty_is_an_answer: bool) -> Table:
    """Apply data.missing, whose value is `policy`."""
    distinct = {label.strip() for row in table.rows if isinstance(label := row.fields.get(table.label), str)}
    placeholders = set() if policy == "keep" else set(filter(is_placeholder, distinct))
    # R writes NA and Python writes None, but among labels such as EMEA, or such as Mild, they are labels too.
    others = distinct - placeholders - {"True", "False"}
    for word, is_alike in (("NA", str.isupper), ("None", lambda label: label[:1].isupper())):
        if word in placeholders and any(map(is_alike, others)):
            placeholders.remove(word)
            warn(f"{word} is read as a class, as the other labels are written alike. If it is none, empty those cells.")
    kept, missing = [], []
    for row in table.rows:
        label = row.fields.get(table.label)
        if str(label).strip() in placeholders or (is_empty(label) and not empty_is_an_answer):
            missing.append(row.location + ("" if is_empty(label) else f" ({label})"))
        else:
            kept.append(row)
    if not missing:
        return table
    problem = (
        f"In {table.name}, the label is missing in {counted(len(missing), 'row')}: {listed(missing, LINES_SHOWN)}."
    )
    if policy != "skip" or not kept:
        keep = " If such a word is the name of a class, give data.missing=keep." * bool(placeholders)
        raise UserError(f"{problem} Fill it in, or leave those rows out with data.missing=skip.{keep}")
    warn(f"{problem} They are left out.")
    return table._replace(rows=kept)
